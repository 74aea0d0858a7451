// Keeps the parts marked data-live current. The page is whole without it.
async function refresh() {
  if (document.hidden) return;
  try {
    const reply = await fetch(location.href);
    if (!reply.ok) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      // The part that has the keyboard's focus is left alone.
      if (!part.contains(document.activeElement)) part.replaceWith(fresh.getElementById(part.id));
    }
    document.getElementById("outdated").hidden = true;
  } catch {
    document.getElementById("outdated").hidden = false;
  }
}

if (document.querySelector("[data-live]")) {
  setInterval(refresh, 60000);
  document.addEventListener("visibilitychange", refresh);
}
