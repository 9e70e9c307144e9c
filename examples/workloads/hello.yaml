# One pod, for the tutorial.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hello
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hello
    spec:
      containers:
        - name: nginx
          image: public.ecr.aws/nginx/nginx:1.28
          resources:
            requests:
              cpu: 1
              memory: 1Gi
