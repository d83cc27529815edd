apiVersion: 1
providers:
  - name: Hoplane
    type: file
    options: { path: /etc/grafana/provisioning/dashboards }
