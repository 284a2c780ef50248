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
      secure: v1:Yo/zVyHCc7496/yf:GuTnHfZPAt1Pc6uXL1kAedmaAyF7tyX5G9/WsmDv
encryptionsalt: v1:Nu5zwt12lRY=:v1:xry67wpnLKSEP+8S:RjaRa2R0k/t08yVNL64TpNBxUOg4pw==
