// Package standin imitates what a deployer can see of a World Engine v0.16.3 shard, faults included.
package standin

import (
	"context"
	"fmt"
	"log"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/trace"
)

const shutdownBudget = 10 * time.Second

// A System handles one kind of command during a tick.
type System func(world *World, argument string)

// World is one shard instance. Its state is a list of values for each component name.
type World struct {
	config   config
	systems  map[string]System
	commands chan command
	nats     *nats.Conn
	store    store
	traces   *trace.TracerProvider
	server   *server

	mutex sync.Mutex
	state snapshot
}

// Run boots a world and ticks it until SIGTERM.
func Run(systems map[string]System) {
	world := newWorld(systems)
	stopped, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// Deferred before anything is restored, so a failed boot saves an empty world over the real one.
	defer world.shutdown()

	world.listen()
	restored, err := world.store.load(stopped)
	if err != nil {
		log.Printf("failed running world: failed to restore state from snapshot: %v", err)
		return // With exit status 0.
	}
	world.mutex.Lock()
	world.state = restored
	world.mutex.Unlock()
	log.Printf("%s runs from tick %d", world.config.Instance, restored.tick)
	if world.config.LogLevel != "warn" && world.config.LogLevel != "error" {
		fmt.Println(`{"level":"info","message":"starting core shard loop"}`)
	}

	for ticks := time.Tick(world.config.TickInterval); ; {
		select {
		case <-ticks:
			world.tick()
		case <-stopped.Done():
			return
		}
	}
}

// Instance is this world's ID, such as "game-2".
func (w *World) Instance() string {
	return w.config.Instance
}

// Add stores a value under a component name.
func (w *World) Add(component string, value []byte) {
	w.state.columns[component] = append(w.state.columns[component], value)
}

// Emit sends an event to every open stream.
func (w *World) Emit(name, argument string) {
	w.server.publish(event{name, encodeArgument(argument)})
}

// Send passes a command to another instance over NATS.
func (w *World) Send(instance, name, argument string) {
	subject := w.config.subject(instance, "command."+name)
	if !w.nats.IsConnected() { // Or each command would hold the tick up for its whole time limit.
		log.Printf("failed to send %s: not connected", subject)
		return
	}
	if _, err := w.nats.Request(subject, encodeArgument(argument), 10*time.Second); err != nil {
		log.Printf("failed to send %s: %v", subject, err)
	}
}

func newWorld(systems map[string]System) *World {
	config := loadConfig()
	options := []nats.Option{nats.Name(config.NatsName), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort()}
	if config.NatsCredentials != "" {
		options = append(options, nats.UserCredentials(config.NatsCredentials))
	}
	connection := Must(nats.Connect(config.NatsURL, options...))
	exporter := Must(otlptracegrpc.New(
		context.Background(), otlptracegrpc.WithEndpoint(config.Collector), otlptracegrpc.WithInsecure()))
	return &World{
		config:   config,
		systems:  systems,
		commands: make(chan command, 1024),
		nats:     connection,
		store:    openStore(config, connection),
		state:    emptySnapshot(),
		traces: trace.NewTracerProvider(
			trace.WithBatcher(exporter, trace.WithBatchTimeout(time.Second)),
			trace.WithSampler(trace.TraceIDRatioBased(config.SampleRate))),
	}
}

func (w *World) listen() {
	Must(w.nats.Subscribe(w.config.subject(w.Instance(), "ping"), func(message *nats.Msg) { _ = message.Respond(nil) }))
	for name := range w.systems {
		Must(w.nats.Subscribe(w.config.subject(w.Instance(), "command."+name), func(message *nats.Msg) {
			w.commands <- command{Name: name, Payload: message.Data}
			_ = message.Respond(nil)
		}))
	}
	w.server = serve(w)
}

func (w *World) tick() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for len(w.commands) > 0 {
		next := <-w.commands
		_, span := w.traces.Tracer("standin").Start(context.Background(), "command."+next.Name)
		w.systems[next.Name](w, decodeArgument(next.Payload))
		span.End()
	}
	if w.state.tick%w.config.SnapshotRate == 0 {
		w.store.save(w.state)
	}
	w.state.tick++
}

func (w *World) shutdown() {
	budget, cancel := context.WithTimeout(context.Background(), shutdownBudget)
	defer cancel()
	log.Print("Shutting down world")
	time.Sleep(w.config.StopDelay)
	if !w.config.IsNewest || w.state.tick > 0 {
		w.store.save(w.state)
	}
	if w.server != nil {
		_ = w.server.Shutdown(budget) // Waits for open streams, which never end.
	}
	w.nats.Close()
	_ = w.traces.Shutdown(budget)
	log.Print("World shutdown complete")
}
