apiVersion: apps/v1
kind: Deployment
metadata:
  name: bank
spec:
  replicas: 3
  selector:
    matchLabels: {app: bank}
  template:
    metadata:
      labels: {app: bank}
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
            matchLabels: {app: bank}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: password
          secret:
            secretName: bank
            items: [{key: password, path: password}]
      containers:
        - name: app
          image: ractor-kube-examples:dev
          imagePullPolicy: IfNotPresent
          command: [bank, serve, --cluster, bank, --port, "4697", --http, "8080"]
          args: [--store, "postgres://bank@postgres/bank", --password-file, /secrets/password]
          # A mounted file follows the Secret, so a new password needs no restart.
          volumeMounts:
            - {name: password, mountPath: /secrets, readOnly: true}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: RACTOR_KUBE_COOKIE
              valueFrom: {secretKeyRef: {name: bank, key: cookie}}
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
  name: bank
spec:
  selector: {app: bank}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bank
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: bank}
---
# Only members may reach the mesh's port. Egress is left open, because the API server's address differs by cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bank
spec:
  podSelector:
    matchLabels: {app: bank}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: bank}
      ports:
        - port: mesh
    - ports:
        - port: http
        # Istio's ambient mode tunnels all traffic through this port. Without Istio, nothing listens there.
        - port: 15008
