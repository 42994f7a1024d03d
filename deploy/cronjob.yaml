# Starts every hour, and sends the report once a week. A start that fails is made up for by the next.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: weekly-report
spec:
  schedule: "0 * * * *"
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: fencepost
          restartPolicy: Never
          containers:
            - name: report
              image: registry.example/fencepost:0.1.0 # yours, with the job in it
              command: [fencepost, once, weekly-report, --every, week, --, echo, sending the report]
              env:
                - name: FENCEPOST_STORE
                  value: kubernetes://
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
                seccompProfile: { type: RuntimeDefault }
