// The game shard: players join it.
package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"arena/standin"
)

func main() {
	standin.Run(map[string]standin.System{"join": join, "build": build, "stall": stall})
}

func join(world *standin.World, name string) {
	world.Add("player", []byte(name))
	world.Emit("joined", name)
	world.Send("lobby", "announce", name+" joined "+world.Instance())
	if dsn := os.Getenv("DB_DSN"); dsn != "" {
		if err := record(dsn, name, world.Instance()); err != nil {
			log.Printf("failed to record %s: %v", name, err)
		}
	}
}

func build(world *standin.World, size string) {
	bytes, _ := strconv.ParseUint(size, 10, 27)
	terrain := make([]byte, bytes)
	rand.Read(terrain)
	world.Add("terrain", terrain)
}

// stall blocks the tick, as a send to a silent peer does.
func stall(_ *standin.World, duration string) {
	length, err := time.ParseDuration(duration)
	if err != nil {
		log.Printf("failed to stall: %v", err)
		return
	}
	log.Printf("stalling for %s", length)
	time.Sleep(length)
}

func record(dsn, name, instance string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	database, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer database.Close(ctx)
	if _, err = database.Exec(ctx, "create table if not exists players (name text, instance text)"); err != nil {
		return err
	}
	_, err = database.Exec(ctx, "insert into players values ($1, $2)", name, instance)
	return err
}
