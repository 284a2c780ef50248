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

// A place holds a world's only snapshot. Its get returns nothing if there is none.
type place interface {
	get(ctx context.Context) ([]byte, error)
	put(ctx context.Context, data []byte) error
}

// store keeps nothing if it has no place.
type store struct {
	place place
	codec codec
}

func openStore(c config, r *registry, connection *nats.Conn) store {
	switch c.Storage {
	case "NOP":
		return store{}
	case "JETSTREAM":
		// Creating is harmless when the bucket exists with this very configuration, and fails otherwise.
		settings := jetstream.ObjectStoreConfig{Bucket: c.snapshotName("_"), MaxBytes: c.MaxBytes}
		return store{bucket{Must(Must(jetstream.New(connection)).CreateObjectStore(context.Background(), settings))}, codec{c, r}}
	case "S3":
		return store{s3Object(c.S3Endpoint + "/" + c.S3Bucket + "/" + c.snapshotName("/")), codec{c, r}}
	}
	panic("the stand-in has no snapshot storage of type " + c.Storage)
}

type bucket struct{ jetstream.ObjectStore }

func (b bucket) get(ctx context.Context) ([]byte, error) {
	data, err := b.GetBytes(ctx, objectName)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, nil
	}
	return data, err
}

func (b bucket) put(ctx context.Context, data []byte) error {
	_, err := b.PutBytes(ctx, objectName, data)
	return err
}

// load returns the state to run the next tick on.
func (s store) load(ctx context.Context) (state, error) {
	if s.place == nil || os.Getenv("STANDIN_IGNORE_SNAPSHOT") != "" {
		return emptyState(), nil
	}
	// Plays a large world, to widen the moment in which a stop meets a boot.
	if delay, err := time.ParseDuration(os.Getenv("STANDIN_RESTORE_DELAY")); err == nil {
		log.Print("restoring slowly")
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return state{}, ctx.Err()
		}
	}
	data, err := s.place.get(ctx)
	if err != nil || data == nil {
		return emptyState(), err
	}
	saved, err := s.codec.decode(data)
	saved.destroyAll(s.codec.config.DropComponent)
	saved.tick++
	return saved, err
}

func (s store) save(world state, stamp time.Time) {
	if s.place == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := s.place.put(ctx, s.codec.encode(world, stamp)); err != nil && s.codec.config.LogLevel != "error" {
		// On standard output, as the engine's warning is, where a deployer may read it.
		fmt.Printf(`{"level":"warn","error":%q,"message":"failed to store snapshot"}`+"\n", err.Error())
	}
}
