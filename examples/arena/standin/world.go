// Package standin imitates what a deployer can see of a World Engine v0.16.3 shard, faults included.
package standin

import (
	"context"
	"fmt"
	"log"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/trace"
)

const shutdownBudget = 10 * time.Second

// A System handles one kind of command during a tick.
type System func(world *World, argument string)

// World is one shard instance.
type World struct {
	config   config
	registry *registry
	systems  map[string]System
	control  *control
	commands queue
	nats     *nats.Conn
	store    store
	traces   *trace.TracerProvider
	server   *server

	// Only the goroutine that ticks touches the state, so no lock can keep a panic from saving it.
	state state
	// What GetState answers with, even while a tick hangs.
	published atomic.Pointer[state]
}

// Run boots a world and ticks it until SIGTERM, which it notices only between ticks.
// The components are registered in the order given.
func Run(components []Component, systems map[string]System) {
	world := newWorld(components, systems)
	stopped, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// Deferred before anything is restored, so a failed boot saves an empty world over the real one.
	// A panic in a tick also passes through here, and saves whatever that tick had changed.
	defer world.shutdown()

	world.publishState()
	world.listen()
	restored, err := world.store.load(stopped)
	if err != nil {
		cause := "failed to restore state from snapshot: " + err.Error()
		fmt.Printf(`{"level":"error","error":%q,"message":"failed running world"}`+"\n", cause)
		return // With exit status 0.
	}
	world.state = restored
	world.publishState()
	log.Printf("%s runs from tick %d", world.config.Instance, restored.tick)
	world.logInfo("starting core shard loop")

	world.loop(stopped)
}

func (w *World) loop(stopped context.Context) {
	clock := time.Tick(w.config.TickInterval)
	for ticks := clock; ; {
		select {
		case <-ticks:
			w.tick()
		case answer := <-w.control.pause:
			ticks = nil
			w.control.isPaused.Store(true)
			answer <- w.state.tick
		case answer := <-w.control.step:
			w.tick()
			answer <- w.state.tick
		case <-w.control.resume:
			ticks = clock
			w.control.isPaused.Store(false)
		case <-stopped.Done():
			return
		}
	}
}

// Instance is this world's ID, such as "game-2".
func (w *World) Instance() string {
	return w.config.Instance
}

// Add makes an entity whose one component has these bytes.
func (w *World) Add(component string, value []byte) {
	w.state.create(w.registry, map[string][]byte{component: value})
}

// Create makes an entity with these components. Each of their text fields that is named in texts gets that value.
func (w *World) Create(texts map[string]string, components ...string) {
	values := map[string][]byte{}
	for _, name := range components {
		values[name] = w.registry.encode(name, texts)
	}
	w.state.create(w.registry, values)
}

// Texts reads a field of the first component, in each entity that the game finds to have exactly these components.
func (w *World) Texts(field string, components ...string) (texts []string) {
	for _, value := range w.state.search(w.registry, components...) {
		texts = append(texts, w.registry.text(components[0], field, value))
	}
	return texts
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
	response, err := w.nats.Request(subject, encodeArgument(argument), 10*time.Second)
	if err != nil {
		log.Printf("failed to send %s: %v", subject, err)
	} else if status := last(fields(response.Data, 3)); number(status, 1) != 0 {
		log.Printf("failed to send %s: %s", subject, last(fields(status, 2)))
	}
}

func newWorld(components []Component, systems map[string]System) *World {
	config := loadConfig()
	registry := newRegistry(components, config)
	options := []nats.Option{nats.Name(config.NatsName), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort()}
	if config.NatsCredentials != "" {
		options = append(options, nats.UserCredentials(config.NatsCredentials))
	}
	connection := Must(nats.Connect(config.NatsURL, options...))
	// The engine logs this too, with the password in it.
	fmt.Printf(`{"level":"info","url":%q,"message":"Connected to NATS server"}`+"\n", connection.ConnectedUrl())
	exporter := Must(otlptracegrpc.New(
		context.Background(), otlptracegrpc.WithEndpoint(config.Collector), otlptracegrpc.WithInsecure()))
	return &World{
		config:   config,
		registry: registry,
		systems:  systems,
		control:  newControl(),
		nats:     connection,
		store:    openStore(config, registry, connection),
		state:    emptyState(),
		traces: trace.NewTracerProvider(
			trace.WithBatcher(exporter, trace.WithBatchTimeout(time.Second)),
			trace.WithSampler(trace.TraceIDRatioBased(config.SampleRate))),
	}
}

func (w *World) listen() {
	Must(w.nats.Subscribe(w.config.subject(w.Instance(), "ping"), func(message *nats.Msg) { _ = message.Respond(nil) }))
	for name := range w.systems {
		Must(w.nats.Subscribe(w.config.subject(w.Instance(), "command."+name), func(message *nats.Msg) {
			w.commands.add(command{Name: name, Payload: message.Data})
			_ = message.Respond(nil)
		}))
	}
	w.server = serve(w)
}

func (w *World) tick() {
	// Before the commands are taken, so a save holds every command that was acknowledged before its timestamp.
	began := time.Now()
	commands := w.commands.takeAll()
	w.failIfAsked()
	w.state.destroyAll(w.config.ClearComponent)
	for _, next := range commands {
		_, span := w.traces.Tracer("standin").Start(context.Background(), "command."+next.Name)
		w.systems[next.Name](w, decodeArgument(next.Payload))
		span.End()
	}
	time.Sleep(w.config.TickWork - time.Since(began))
	if w.state.tick%w.config.SnapshotRate == 0 {
		w.store.save(w.state, began)
	}
	w.state.tick++
	w.publishState()
}

// failIfAsked plays a release with a broken system. Neither fault lets a second tick begin.
func (w *World) failIfAsked() {
	switch w.config.FirstTick {
	case "hang":
		log.Print("hanging in the first tick")
		select {}
	case "panic":
		w.Add("half-migrated", []byte("yes"))
		panic("the migration failed in the first tick")
	}
}

func (w *World) publishState() {
	w.published.Store(w.state.shared())
}

// logInfo prints one of the engine's own lines, which a deployer may read.
func (w *World) logInfo(message string) {
	if w.config.LogLevel != "warn" && w.config.LogLevel != "error" {
		fmt.Printf(`{"level":"info","message":%q}`+"\n", message)
	}
}

// shutdown runs no last tick, so the commands that are still queued are lost.
func (w *World) shutdown() {
	began := time.Now()
	budget, cancel := context.WithTimeout(context.Background(), shutdownBudget)
	defer cancel()
	w.logInfo("Shutting down world")
	time.Sleep(w.config.StopDelay)
	if !w.config.IsNewest || w.state.tick > 0 {
		w.store.save(w.state, began)
	}
	if w.server != nil {
		_ = w.server.Shutdown(budget) // Waits for open streams, which never end.
	}
	w.nats.Close()
	_ = w.traces.Shutdown(budget)
	log.Print("World shutdown complete")
}
