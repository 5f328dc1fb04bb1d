# kubectl apply -n NAMESPACE -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac
  - policy.yaml
