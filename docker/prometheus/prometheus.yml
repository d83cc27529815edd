global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: hoplane
    authorization: { credentials_file: /run/secrets/scrape_key }
    static_configs:
      - targets: ["hoplane:8000"]
