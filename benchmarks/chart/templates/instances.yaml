{{- range $number := untilStep 1 (add1 .Values.pool | int) 1 }}
{{- $name := printf "%s-%d" $.Values.shard $number }}
{{- $labels := dict "app" $name "shard" $.Values.shard }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: 0
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: shard
        image: registry.example.com/{{ $.Values.shard }}:1
        ports:
        - containerPort: 8080
        env:
        - {name: CARDINAL_REGION, value: us-west1}
        - {name: CARDINAL_ORG, value: studio}
        - {name: CARDINAL_PROJECT, value: bench}
        - {name: CARDINAL_SHARD_ID, value: {{ $name }}}
        - {name: CARDINAL_AUTH_MODE, value: DEV}
        - {name: CARDINAL_SNAPSHOT_STORAGE_TYPE, value: JETSTREAM}
        - {name: NATS_URL, value: "nats://nats:4222"}
        - {name: OTEL_RESOURCE_ATTRIBUTES, value: "shard.id={{ $.Values.shard }},service.instance.id={{ $name }}"}
        resources:
          requests: {cpu: 500m, memory: 512Mi}
          limits: {cpu: 1, memory: 1Gi, ephemeral-storage: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        startupProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
          failureThreshold: 60
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $labels }}
  ports:
  - {port: 8080, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  minAvailable: 1
  selector:
    matchLabels: {{ toJson $labels }}
{{- end }}
