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
	place  place
	format uint64
}

func openStore(c config, connection *nats.Conn) store {
	switch c.Storage {
	case "NOP":
		return store{}
	case "JETSTREAM":
		// Creating is harmless when the bucket exists with this very configuration, and fails otherwise.
		settings := jetstream.ObjectStoreConfig{Bucket: c.snapshotName("_"), MaxBytes: c.MaxBytes}
		return store{bucket{Must(Must(jetstream.New(connection)).CreateObjectStore(context.Background(), settings))}, c.format()}
	case "S3":
		return store{s3Object(c.S3Endpoint + "/" + c.S3Bucket + "/" + c.snapshotName("/")), c.format()}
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
func (s store) load(ctx context.Context) (snapshot, error) {
	if s.place == nil || os.Getenv("STANDIN_IGNORE_SNAPSHOT") != "" {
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
	data, err := s.place.get(ctx)
	if err != nil || data == nil {
		return emptySnapshot(), err
	}
	saved, err := decodeSnapshot(data)
	// v0.16 checks no format. STANDIN_CONVERT plays a game that has brought its own converter.
	if err == nil && s.format > 1 && saved.format != s.format && os.Getenv("STANDIN_CONVERT") == "" {
		err = fmt.Errorf("unsupported snapshot version %d", saved.format)
	}
	delete(saved.columns, os.Getenv("STANDIN_DROP_COMPONENT"))
	saved.tick++
	return saved, err
}

func (s store) save(state snapshot, stamp time.Time) {
	if s.place == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := s.place.put(ctx, state.encode(s.format, stamp)); err != nil {
		// On standard output, as the engine's warning is, where a deployer may read it.
		fmt.Printf(`{"level":"warn","error":%q,"message":"failed to store snapshot"}`+"\n", err.Error())
	}
}
