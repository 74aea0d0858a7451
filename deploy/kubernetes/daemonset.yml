# Build the image from deploy/container/Containerfile, push it to your registry, and name it below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuledger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpuledger}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      runtimeClassName: nvidia
      hostPID: true  # the driver reports the host's pids
      automountServiceAccountToken: false
      containers:
        - name: gpuledger
          image: gpuledger
          args:
            - serve
            - --web.listen-address=:19400
            - --state-dir=/var/lib/gpuledger
            - --path.cgroupfs=/host/cgroup
          env:
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}  # restart the pod after making MIG instances
          ports:
            - {name: metrics, containerPort: 19400}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            privileged: true  # or runtimes hide the host's cgroup paths behind a namespace
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: ledger, mountPath: /var/lib/gpuledger}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: grants, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
      volumes:
        - {name: ledger, hostPath: {path: /var/lib/gpuledger, type: DirectoryOrCreate}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
        - {name: pod-names, hostPath: {path: /var/log/pods}}
        - {name: grants, hostPath: {path: /var/lib/kubelet/device-plugins}}
