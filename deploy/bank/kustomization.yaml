# examples/bank and a PostgreSQL. It needs the base, and a Secret `bank` with the keys `cookie` and `password`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bank.yaml
  - postgres.yaml
