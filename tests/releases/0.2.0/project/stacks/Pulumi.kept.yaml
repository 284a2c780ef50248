config:
  worldstack:stack:
    tier: kept
    tag: v1
    pins:
      nats: provision
      db: provision
      otel:
        pulumi_secret: collector
  worldstack:secrets:
    collector:
      secure: v1:zoiy9wFrByEdY6QO:JVDFe/oVVOaZHpxuTMyua6w0jLgYAoKoMEQVjyvm
encryptionsalt: v1:fGh6x1lLViU=:v1:QCQ+ZywPH48NN7Vh:8iTv8XN8nbFlTVmc9q1Z/Apf8dUpGA==
