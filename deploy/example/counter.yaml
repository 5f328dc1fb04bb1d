apiVersion: apps/v1
kind: Deployment
metadata:
  name: counter
spec:
  replicas: 3
  selector:
    matchLabels: {app: counter}
  template:
    metadata:
      labels: {app: counter}
    spec:
      serviceAccountName: ractor-member
      # So that a member's witnesses do not die with its node.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          # In a rollout, only the new pods count. This needs Kubernetes 1.27.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: counter}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: ractor-kube-examples:dev
          imagePullPolicy: IfNotPresent
          command: [counter, --cluster, shop, --port, "4697", --http, "8080"]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: RACTOR_KUBE_COOKIE
              valueFrom: {secretKeyRef: {name: counter, key: cookie}}
          ports:
            - {name: mesh, containerPort: 4697}
            - {name: http, containerPort: 8080}
          # HTTP is served once the member has joined, which may take a minute.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 70
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # Gives the Service time to stop sending requests before the server closes. The member's leave gets the
          # rest of the pod's grace period.
          lifecycle:
            preStop:
              exec: {command: [sleep, "3"]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: counter
spec:
  selector: {app: counter}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: counter
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: counter}
---
# Only members may reach the mesh's port. Egress is left open, because the API server's address differs by cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: counter
spec:
  podSelector:
    matchLabels: {app: counter}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: counter}
      ports:
        - port: mesh
    - ports:
        - port: http
        # Istio's ambient mode tunnels all traffic through this port. Without Istio, nothing listens there.
        - port: 15008
