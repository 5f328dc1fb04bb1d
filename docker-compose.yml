# A real API server, three members, and the bank on a PostgreSQL. Run `docker compose up`, and then in another terminal
# `docker compose stop member-1` to see a leave. `docker compose port bank 8080` prints the bank's address.
# `docker compose down --volumes` removes everything.

x-examples: &examples
  image: ractor-kube-examples:dev

x-member: &member
  <<: *examples
  command: [member, --cluster, shop, --port, "4697", --kind, shop.v1/Cart]
  volumes: ["member:/member:ro"]
  # The pod's name comes from the host name.
  environment: {KUBECONFIG: /member/kubeconfig}
  depends_on:
    pods: {condition: service_completed_successfully}

services:
  credentials:
    <<: *examples
    build:
      context: .
      target: ${IMAGE_TARGET:-compiled}
      args:
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:trixie-slim}
    command: [compose, credentials]
    user: "0"
    volumes: ["server:/server", "member:/member", "password:/password"]

  etcd:
    image: registry.k8s.io/etcd:3.5.16-0
    entrypoint: /usr/local/bin/etcd
    command:
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --log-level=error
    networks: [storage]

  kubernetes:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    entrypoint: /usr/local/bin/kube-apiserver
    command:
      - --etcd-servers=http://etcd:2379
      - --tls-cert-file=/server/tls.crt
      - --tls-private-key-file=/server/tls.key
      - --token-auth-file=/server/tokens
      - --authorization-mode=RBAC
      - --advertise-address=127.0.0.1
      - --endpoint-reconciler-type=none
      - --disable-admission-plugins=ServiceAccount
      - --service-account-key-file=/server/sa.pub
      - --service-account-signing-key-file=/server/sa.key
      - --service-account-issuer=https://kubernetes.invalid
      - --service-cluster-ip-range=10.96.0.0/24
    volumes: ["server:/server:ro"]
    networks: [default, storage]
    ports: ["127.0.0.1::6443"]
    depends_on:
      etcd: {condition: service_started}
      credentials: {condition: service_completed_successfully}

  # There is no kubelet, so this creates the pods and reports them as running.
  pods:
    <<: *examples
    command: [compose, pods, member-1=172.29.97.101, member-2=172.29.97.102, member-3=172.29.97.103, bank=172.29.97.104]
    user: "0"
    volumes: ["server:/server:ro"]
    environment: {KUBECONFIG: /server/kubeconfig}
    depends_on:
      kubernetes: {condition: service_started}

  member-1:
    <<: *member
    hostname: member-1
    networks: {default: {ipv4_address: 172.29.97.101}}

  member-2:
    <<: *member
    hostname: member-2
    networks: {default: {ipv4_address: 172.29.97.102}}

  member-3:
    <<: *member
    hostname: member-3
    networks: {default: {ipv4_address: 172.29.97.103}}

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment: {POSTGRES_USER: bank, POSTGRES_PASSWORD_FILE: /password/postgres}
    volumes: ["password:/password:ro", "postgres:/var/lib/postgresql/data"]
    networks: [database]
    depends_on:
      credentials: {condition: service_completed_successfully}

  bank:
    <<: *member
    hostname: bank
    command:
      - sh
      - -c
      - RACTOR_KUBE_COOKIE=$$(cat /password/mesh) exec bank serve --cluster bank --port 4697 --http 8080
        --store postgres://bank@postgres/bank --password-file /password/postgres
    volumes: ["member:/member:ro", "password:/password:ro"]
    networks: {default: {ipv4_address: 172.29.97.104}, database: {}}
    ports: ["127.0.0.1::8080"]

networks:
  default:
    ipam:
      config: [{subnet: 172.29.97.0/24}]
  storage:
    internal: true
  database:
    internal: true

volumes:
  server:
  member:
  password:
  postgres:
