package standin

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const api = "POST /worldengine.cardinal.v1."

type command struct {
	Name    string  `json:"name"`
	Address address `json:"address"`
	Payload []byte  `json:"payload"`
}

type event struct {
	Name    string `json:"name"`
	Payload []byte `json:"payload"`
}

type object = map[string]any

type server struct {
	http.Server
	world   *World
	streams sync.Map // The keys are each stream's channel of events.
}

func serve(world *World) *server {
	if world.config.usesArgus() {
		keys := Must((&http.Client{Timeout: 3 * time.Second}).Get(world.config.AuthURL + "/auth/jwks"))
		_ = keys.Body.Close()
	}
	s := &server{world: world}
	routes := http.NewServeMux()
	routes.HandleFunc(api+"CardinalService/SendCommand", s.authenticated(s.sendCommand))
	routes.HandleFunc(api+"CardinalService/SendCommandWithReply", s.authenticated(s.sendCommandWithReply))
	routes.HandleFunc(api+"CardinalService/StartEventStream", s.authenticated(s.streamEvents))
	if world.config.Debug {
		s.addDebugRoutes(routes)
	}
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Standin-Protocol", r.Proto) // Shows a test what the router spoke.
		routes.ServeHTTP(w, r)
	})
	s.Protocols = new(http.Protocols)
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	listener := Must(net.Listen("tcp", ":8080"))
	go func() { _ = s.Serve(listener) }()
	return s
}

func (s *server) authenticated(next http.HandlerFunc) http.HandlerFunc {
	header := "X-Email"
	if s.world.config.usesArgus() {
		header = "Authorization"
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(header) == "" {
			reply(w, http.StatusUnauthorized, object{"code": "unauthenticated", "message": header + " header is required"})
			return
		}
		next(w, r)
	}
}

func (s *server) sendCommand(w http.ResponseWriter, r *http.Request) {
	if _, isQueued := s.enqueue(w, r); isQueued {
		reply(w, http.StatusOK, object{})
	}
}

// sendCommandWithReply answers with the next event of the name asked for, whoever caused it.
func (s *server) sendCommandWithReply(w http.ResponseWriter, r *http.Request) {
	events := make(chan event, 64)
	s.streams.Store(events, nil)
	defer s.streams.Delete(events)
	eventName, isQueued := s.enqueue(w, r)
	for isQueued {
		select {
		case next := <-events:
			if next.Name == eventName {
				reply(w, http.StatusOK, object{"event": next})
				return
			}
		case <-r.Context().Done():
			return
		}
	}
}

// enqueue queues the request's command, or refuses it.
func (s *server) enqueue(w http.ResponseWriter, r *http.Request) (eventName string, isQueued bool) {
	var request struct {
		Command   command
		EventName string
	}
	refuse := func(why string) { reply(w, http.StatusBadRequest, object{"code": "invalid_argument", "message": why}) }
	switch err := json.NewDecoder(r.Body).Decode(&request); {
	case err != nil:
		refuse(err.Error())
	case request.Command.Address != s.world.config.address(s.world.Instance()):
		refuse("address doesn't match shard address")
	case s.world.systems[request.Command.Name] == nil:
		refuse("unknown command " + request.Command.Name)
	default:
		s.world.commands.add(request.Command)
		return request.EventName, true
	}
	return "", false
}

func (s *server) streamEvents(w http.ResponseWriter, r *http.Request) {
	// The request first, as the engine does. A Go proxy cuts a reply that begins while it is still sending the request.
	_, _ = io.Copy(io.Discard, r.Body)
	events := make(chan event, 64)
	s.streams.Store(events, nil)
	defer s.streams.Delete(events)
	w.Header().Set("Content-Type", "application/connect+json")
	keepalive := time.Tick(30 * time.Second)
	for message := (object{}); ; {
		body := Must(json.Marshal(message))
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...))
		_ = http.NewResponseController(w).Flush()
		select {
		case next := <-events:
			message = object{"address": s.world.config.address(s.world.Instance()), "event": next}
		case <-keepalive:
			message = object{}
		case <-r.Context().Done():
			return
		}
	}
}

func (s *server) publish(next event) {
	for stream := range s.streams.Range {
		select {
		case stream.(chan event) <- next:
		default: // A slow reader must not stall the tick.
		}
	}
}

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
