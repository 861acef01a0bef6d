# Replicas that serve one volume over HTTPS and HTTP/3. They need:
#
#   - the image from packaging/build in a registry, named in `image` below
#   - a PersistentVolumeClaim called site, which every node can read
#   - a certificate: kubectl create secret tls site-tls --cert fullchain.pem --key privkey.pem
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pooled-static
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: pooled-static }
  template:
    metadata:
      labels: { app: pooled-static }
    spec:
      # More than the delay and the drain together.
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: pooled-static
          image: pooled-static:0.2.0
          args:
            - --listen=:8443
            - --redirect-http=:8080
            - --admin=:9090
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            # Replicas then agree on the ETag of a large file, so a download can resume on another.
            - --etag=portable
            # Traffic still comes until every node and balancer has seen /readyz fail.
            - --shutdown-delay=10s
            - --drain-timeout=60s
          ports:
            - { name: http, containerPort: 8080 }
            - { name: https, containerPort: 8443 }
            - { name: quic, containerPort: 8443, protocol: UDP }
            - { name: admin, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          # The server reads this limit, and keeps within it.
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: site, mountPath: /srv, readOnly: true }
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: site
          persistentVolumeClaim: { claimName: site, readOnly: true }
        - name: tls
          secret: { secretName: site-tls }
---
apiVersion: v1
kind: Service
metadata:
  name: pooled-static
spec:
  type: LoadBalancer
  # Keeps the clients' addresses for logs and limits.
  externalTrafficPolicy: Local
  selector: { app: pooled-static }
  ports:
    - { name: http, port: 80, targetPort: http }
    - { name: https, port: 443, targetPort: https }
    - { name: quic, port: 443, targetPort: quic, protocol: UDP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pooled-static
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: pooled-static }
