package standin

import (
	"fmt"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

type config struct {
	Region       string `env:"CARDINAL_REGION,notEmpty"`
	Organization string `env:"CARDINAL_ORG,notEmpty"`
	Project      string `env:"CARDINAL_PROJECT,notEmpty"`
	Instance     string `env:"CARDINAL_SHARD_ID,notEmpty"`

	AuthMode string `env:"CARDINAL_AUTH_MODE" envDefault:"DEV"`
	AuthURL  string `env:"CARDINAL_ARGUS_AUTH_URL"`
	Debug    bool   `env:"CARDINAL_DEBUG"`

	Storage      string `env:"CARDINAL_SNAPSHOT_STORAGE_TYPE" envDefault:"NOP"`
	SnapshotRate uint64 `env:"CARDINAL_SNAPSHOT_RATE,notEmpty"`
	MaxBytes     int64  `env:"CARDINAL_SNAPSHOT_STORAGE_MAX_BYTES"`
	S3Bucket     string `env:"CARDINAL_S3_BUCKET"`
	S3Endpoint   string `env:"CARDINAL_S3_ENDPOINT"`

	LogLevel     string        `env:"LOG_LEVEL"`
	TickInterval time.Duration `env:"STANDIN_TICK" envDefault:"50ms"`
	TickWork     time.Duration `env:"STANDIN_TICK_WORK"`
	FirstTick    string        `env:"STANDIN_FIRST_TICK"`
	StopDelay    time.Duration `env:"STANDIN_STOP_DELAY"`

	// Plays a game whose code sets SnapshotStorageType, which beats the variable.
	FixedStorage string `env:"STANDIN_FIXED_STORAGE"`

	// Plays a game whose code sets SnapshotRate, as every template's does.
	FixedRate uint64 `env:"STANDIN_FIXED_RATE"`

	// These play changes to the game's components.
	RegisterFirst    []string `env:"STANDIN_REGISTER_FIRST"`
	RegisterLast     []string `env:"STANDIN_REGISTER_LAST"`
	Unregister       []string `env:"STANDIN_UNREGISTER"`
	Fields           string   `env:"STANDIN_FIELDS"`
	UnknownComponent string   `env:"STANDIN_UNKNOWN_COMPONENT"`
	DropComponent    string   `env:"STANDIN_DROP_COMPONENT"`
	ClearComponent   string   `env:"STANDIN_CLEAR_COMPONENT"`

	// Plays v0.17: it saves entities and not archetypes, under the same format number.
	IsLater bool `env:"STANDIN_LATER"`
	// Plays the newest engine: that, with no organization in its names, format 2, and no save after a failed boot.
	IsNewest bool `env:"STANDIN_NEWEST"`
	// Plays a game that has brought its own converter for older snapshots.
	Converts bool `env:"STANDIN_CONVERT"`

	NatsURL         string `env:"NATS_URL" envDefault:"nats://nats:4222"`
	NatsName        string `env:"NATS_NAME" envDefault:"isc"`
	NatsCredentials string `env:"NATS_CREDENTIALS_FILE"`

	Collector  string  `env:"OTEL_EXPORTER_OTLP_ENDPOINT" envDefault:"jaeger:4317"`
	SampleRate float64 `env:"OTEL_TRACE_SAMPLE_RATE" envDefault:"1"`
}

func loadConfig() config {
	c := Must(env.ParseAs[config]())
	if c.FirstTick != "" && c.FirstTick != "hang" && c.FirstTick != "panic" {
		panic(fmt.Sprintf(`STANDIN_FIRST_TICK is %q. Give "hang" or "panic".`, c.FirstTick))
	}
	if c.FixedStorage != "" {
		c.Storage = c.FixedStorage
	}
	if c.FixedRate != 0 {
		c.SnapshotRate = c.FixedRate
	}
	return c
}

func (c config) usesArgus() bool {
	return strings.EqualFold(c.AuthMode, "ARGUS")
}

// snapshotName is what tells this world's snapshot from any other.
func (c config) snapshotName(separator string) string {
	parts := []string{c.Organization, c.Project, c.Instance, "snapshot"}
	if c.IsNewest {
		parts = parts[1:]
	}
	return strings.Join(parts, separator)
}

func (c config) savesEntities() bool {
	return c.IsLater || c.IsNewest
}

func (c config) format() uint64 {
	if c.IsNewest {
		return 2
	}
	return 1
}

func (c config) subject(instance, endpoint string) string {
	if c.IsNewest {
		return fmt.Sprintf("%s.%s.%s", c.Project, instance, endpoint)
	}
	return fmt.Sprintf("%s.world.%s.%s.%s.%s", c.Region, c.Organization, c.Project, instance, endpoint)
}

func (c config) address(instance string) address {
	return address{c.Region, "REALM_WORLD", c.Organization, c.Project, instance}
}

type address struct {
	Region       string `json:"region"`
	Realm        string `json:"realm"`
	Organization string `json:"organization"`
	Project      string `json:"project"`
	ServiceID    string `json:"serviceId"`
}

// Must panics on an error, which is how the engine meets every fault at boot.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
