config:
  worldstack:stack:
    tier: kept-tier
    tag: v1
    rehearsal: true
    pins:
      nats: provision
      db: provision
      otel:
        pulumi_secret: collector
  worldstack:secrets:
    collector:
      secure: v1:b0zEtTjiIi3HRpyy:kN/KFjEfRwQUVbNF/ciGzf3ZYaRbZ/IlACNUJYQm
encryptionsalt: v1:nCqq3PYJJS4=:v1:I91OOCq+ltubAsLH:YpVm7uY2SPLjZ9B+UJaknk4+XDJoYg==
