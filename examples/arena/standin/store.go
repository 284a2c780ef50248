package standin

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const objectName = "snapshot"

// store holds a world's only snapshot. Without a bucket it keeps nothing.
type store struct {
	bucket jetstream.ObjectStore
}

func openStore(c config, connection *nats.Conn) store {
	switch c.Storage {
	case "NOP":
		return store{}
	case "JETSTREAM":
		// Creating is harmless when the bucket exists with this very configuration, and fails otherwise.
		return store{Must(Must(jetstream.New(connection)).CreateObjectStore(context.Background(), jetstream.ObjectStoreConfig{
			Bucket:   fmt.Sprintf("%s_%s_%s_snapshot", c.Organization, c.Project, c.Instance),
			MaxBytes: c.MaxBytes,
		}))}
	}
	panic("the stand-in has no snapshot storage of type " + c.Storage)
}

// load returns the state to run the next tick on.
func (s store) load(ctx context.Context) (snapshot, error) {
	if s.bucket == nil {
		return emptySnapshot(), nil
	}
	// Plays a large world, to widen the moment in which a stop meets a boot.
	if delay, err := time.ParseDuration(os.Getenv("STANDIN_RESTORE_DELAY")); err == nil {
		log.Print("restoring slowly")
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return snapshot{}, ctx.Err()
		}
	}
	data, err := s.bucket.GetBytes(ctx, objectName)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return emptySnapshot(), nil
	}
	if err != nil {
		return snapshot{}, err
	}
	saved, err := decodeSnapshot(data)
	saved.tick++
	return saved, err
}

func (s store) save(state snapshot) {
	if s.bucket == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if _, err := s.bucket.PutBytes(ctx, objectName, state.encode()); err != nil {
		log.Printf("failed to store snapshot: %v", err)
	}
}
