// The scores service lists the players that the game shards recorded. "scores check" is its health check.
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"
)

func main() {
	if len(os.Args) > 1 {
		if _, err := http.Get("http://127.0.0.1:8081/"); err != nil {
			log.Fatal(err)
		}
		return
	}
	http.HandleFunc("GET /players", func(w http.ResponseWriter, r *http.Request) {
		names, err := players(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(names)
	})
	log.Fatal(http.ListenAndServe(":8081", nil))
}

func players(ctx context.Context) ([]string, error) {
	database, err := pgx.Connect(ctx, os.Getenv("DB_DSN"))
	if err != nil {
		return nil, err
	}
	defer database.Close(ctx)
	rows, _ := database.Query(ctx, "select name from players order by name")
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
