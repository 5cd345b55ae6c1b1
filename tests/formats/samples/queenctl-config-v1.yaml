version: 1
current-context: prod
contexts:
- name: prod
  server: https://queen.internal:6632
  token-ref: keychain://prod
  protected: true
- name: local
  server: http://localhost:6632
  insecure: true
