# A job that can be profiled: its image has npushim, and it sets one variable and mounts one folder.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/name: train}
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: your-training-image
          command: [torchrun, --nproc-per-node, "2", train_transformer.py]
          env:
            - {name: NPUD_ENABLE, value: "1"}
          volumeMounts:
            # Read-only, or a job that runs as root could put a socket of its own there.
            - {name: npud, mountPath: /run/npud, readOnly: true}
      volumes:
        - name: npud
          hostPath: {path: /run/npud, type: DirectoryOrCreate}
