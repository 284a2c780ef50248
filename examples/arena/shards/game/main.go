// The game shard: players join it.
package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"arena/standin"
)

func main() {
	components := []standin.Component{
		{Name: "player"},
		{Name: "terrain"},
		{Name: "character", Fields: "Name string, Class string, Level int64"},
		{Name: "position", Fields: "X float32, Y float32"},
	}
	if os.Getenv("ARENA_NEEDS_TABLE") != "" {
		standin.Must(countRows(os.Getenv("DB_DSN"), os.Getenv("ARENA_NEEDS_TABLE")))
	}
	standin.Run(components, map[string]standin.System{
		"join": join, "spawn": spawn, "create": create, "build": build, "stall": stall, "crash": crash,
	})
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

// spawn makes a character, unless the game can see one of that name.
func spawn(world *standin.World, name string) {
	if !slices.Contains(world.Texts("Name", "character", "position"), name) {
		world.Create(map[string]string{"Name": name, "Class": "knight"}, "character", "position")
	}
}

func create(world *standin.World, component string) {
	world.Create(map[string]string{"Name": component}, component)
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

// crash plays a system with a bug that one player's command brings out.
func crash(_ *standin.World, reason string) {
	panic(reason)
}

// countRows plays a game that reads its rules from the database as it boots.
func countRows(dsn, table string) (rows int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	database, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return 0, err
	}
	defer database.Close(ctx)
	err = database.QueryRow(ctx, "select count(*) from "+pgx.Identifier{table}.Sanitize()).Scan(&rows)
	return rows, err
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
