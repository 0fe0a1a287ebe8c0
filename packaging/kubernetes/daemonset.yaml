# One npud on each node. It needs the image of packaging/Dockerfile, and the secret npud-certs
# with ca.crt, server.crt and server.key.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: npud
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: npud}
  template:
    metadata:
      labels: {app.kubernetes.io/name: npud}
    spec:
      hostPID: true  # To learn each process's pid, launcher and pod.
      hostNetwork: true  # npuctl reaches a node by its name or address.
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      securityContext:
        fsGroup: 1778
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A shim obeys the owner of the runtime folder.
        - name: own-folders
          image: npud:0.2.0
          command: [chown, -R, "1778:1778", /run/npud, /var/lib/npud]
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: runtime, mountPath: /run/npud}
            - {name: state, mountPath: /var/lib/npud}
      containers:
        - name: npud
          image: npud:0.2.0
          args: [--certs-dir=/etc/npud/certs]
          ports:
            - {name: npud, containerPort: 1778}
          livenessProbe:
            exec: {command: [npuctl, status]}
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            runAsUser: 1778
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runtime, mountPath: /run/npud}
            - {name: state, mountPath: /var/lib/npud}
            - {name: certs, mountPath: /etc/npud/certs, readOnly: true}
      volumes:
        - name: runtime
          hostPath: {path: /run/npud, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/npud, type: DirectoryOrCreate}
        - name: certs
          secret: {secretName: npud-certs, defaultMode: 0440}
