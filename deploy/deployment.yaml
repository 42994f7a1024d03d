# One replica leads, and the others wait in the queue. A leader that loses its lock exits, and its
# container starts again as a waiter.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: indexer
spec:
  replicas: 3
  selector:
    matchLabels: { app: indexer }
  template:
    metadata:
      labels: { app: indexer }
    spec:
      serviceAccountName: fencepost
      containers:
        - name: indexer
          image: registry.example/fencepost:0.1.0 # yours, with the service in it
          command: [fencepost, run, indexer, --, sh, -c, echo leading; exec sleep infinity]
          env:
            - name: FENCEPOST_STORE
              value: kubernetes://
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
