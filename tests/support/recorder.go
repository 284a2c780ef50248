// Stands for an engine behind the gate, with the engine's own HTTP server. It keeps each body as a file.
// Usage: recorder ADDRESS FOLDER
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
)

var count atomic.Int64

func record(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := os.WriteFile(fmt.Sprintf("%s/%09d", os.Args[2], count.Add(1)), body, 0o600); err != nil {
		panic(err)
	}
	switch r.Header.Get("Recorder-Fault") {
	case "exit":
		os.Exit(0)
	case "silence":
		<-r.Context().Done()
		return
	}
	_, _ = io.WriteString(w, "{}")
	if strings.HasSuffix(r.URL.Path, "StartEventStream") {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func main() {
	server := http.Server{Addr: os.Args[1], Handler: http.HandlerFunc(record), Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	panic(server.ListenAndServe())
}
