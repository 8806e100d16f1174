# One party with its own Ray cluster, for KubeRay. Each operator applies it in its own Kubernetes.
# The party's config.toml needs these; docs/guide/cluster.md has the rest.
#   listen = "0.0.0.0:7400"
#   ray_address = "127.0.0.1:6379"
#   min_workers = 4
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: veilmatch-party
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: veilmatch
spec:
  rayVersion: "2.61.0"
  # First: kubectl create secret generic veilmatch-ray --from-literal=auth_token=$(openssl rand -hex 32)
  authOptions:
    mode: token
    secretName: veilmatch-ray
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      # Ray would ask Google's metadata server about any TPU that it found.
      resources: '"{\"TPU\": 0}"'
    template:
      metadata:
        labels:
          app: veilmatch
          component: party
      spec:
        automountServiceAccountToken: false
        # The party joins Ray through this pod's node, by its sockets in /tmp/ray.
        shareProcessNamespace: true
        terminationGracePeriodSeconds: 60
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: ray-head
            image: &image veilmatch:latest
            securityContext: &confined
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
            resources:
              limits: {cpu: "1", memory: 4Gi}
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
          - name: party
            image: *image
            securityContext: *confined
            command: [veilmatch, serve, /party/config.toml]
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: veilmatch-ray, key: auth_token}
            ports:
              - {name: party, containerPort: 7400}
            # Not /readyz: that needs the other parties, who could not reach a pod that is unready.
            readinessProbe:
              httpGet: {scheme: HTTPS, path: /healthz, port: party}
            resources:
              limits: {cpu: "8", memory: 8Gi}
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
              - {name: party, mountPath: /party}
        volumes:
          - name: ray
            emptyDir: {}
          - name: party
            persistentVolumeClaim: {claimName: veilmatch-party}
  workerGroupSpecs:
    - groupName: shards
      # Raise it to add workers. Each of these holds up to 12 million records of 512 entries.
      replicas: 4
      minReplicas: 4
      maxReplicas: 100
      rayStartParams:
        object-store-memory: "100000000"
        resources: '"{\"veilmatch_worker\": 1, \"TPU\": 0}"'
      template:
        metadata:
          labels:
            app: veilmatch
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: ray-worker
              image: *image
              securityContext: *confined
              resources:
                limits: {cpu: "8", memory: 32Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: veilmatch
spec:
  type: LoadBalancer
  selector:
    app: veilmatch
    component: party
  ports:
    - {port: 7400, targetPort: party}
---
# Ray trusts its network. From outside these pods, only the party's own port is open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: veilmatch
spec:
  podSelector:
    matchLabels:
      app: veilmatch
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app: veilmatch
    - ports:
        - port: party
