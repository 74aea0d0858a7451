"""The rules, dashboards and deploy files, with a site's settings applied."""
