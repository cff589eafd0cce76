apiVersion: 1

providers:
  - name: pooltrace
    type: file
    options:
      path: /etc/pooltrace/dashboards
