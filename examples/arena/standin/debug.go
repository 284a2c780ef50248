package standin

import (
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// control carries the debug service's orders to the loop that ticks. Each waits until the loop takes it.
type control struct {
	pause    chan chan uint64
	step     chan chan uint64
	resume   chan struct{}
	isPaused atomic.Bool
}

func newControl() *control {
	return &control{pause: make(chan chan uint64), step: make(chan chan uint64), resume: make(chan struct{})}
}

func (s *server) addDebugRoutes(routes *http.ServeMux) {
	control := s.world.control
	routes.HandleFunc(api+"DebugService/GetState", s.getState)
	routes.HandleFunc(api+"DebugService/Introspect", s.introspect)
	routes.HandleFunc(api+"DebugService/Pause", s.whilePaused(false, func() object { return nextTick(control.pause) }))
	routes.HandleFunc(api+"DebugService/Step", s.whilePaused(true, func() object { return nextTick(control.step) }))
	routes.HandleFunc(api+"DebugService/Resume", s.whilePaused(true, func() object {
		control.resume <- struct{}{}
		return object{}
	}))
}

func (s *server) whilePaused(mustBePaused bool, order func() object) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if s.world.control.isPaused.Load() != mustBePaused {
			reply(w, http.StatusBadRequest, object{"code": "failed_precondition"})
			return
		}
		reply(w, http.StatusOK, order())
	}
}

func nextTick(orders chan chan uint64) object {
	answer := make(chan uint64, 1)
	orders <- answer
	return withTick(object{}, <-answer)
}

// withTick leaves a zero out, as protobuf's JSON does.
func withTick(message object, tick uint64) object {
	if tick > 0 {
		message["tickHeight"] = strconv.FormatUint(tick, 10)
	}
	return message
}

func (s *server) getState(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // As for a stream, or a proxy may cut a long reply.
	published := s.world.published.Load()
	archetypes := []object{}
	for _, each := range published.archetypes {
		columns := []object{}
		for _, it := range each.columns {
			columns = append(columns, object{"componentName": it.component, "components": append([][]byte{}, it.values...)})
		}
		archetypes = append(archetypes, object{"columns": columns})
	}
	snapshot := withTick(object{"worldState": object{"archetypes": archetypes}}, published.tick)
	answer := object{"snapshot": snapshot}
	if s.world.control.isPaused.Load() {
		answer["isPaused"] = true
	}
	reply(w, http.StatusOK, answer)
}

// introspect lists the components in no order, as the engine does.
func (s *server) introspect(w http.ResponseWriter, _ *http.Request) {
	components := []object{}
	file := &descriptorpb.FileDescriptorProto{Name: proto.String("component.proto"), Package: proto.String("game")}
	for name, declared := range s.world.registry.fields {
		if s.world.config.savesEntities() {
			components = append(components, object{"name": name, "protoMessageName": "game." + name})
			file.MessageType = append(file.MessageType, descriptor(name, declared))
		} else {
			components = append(components, object{"name": name, "schema": jsonSchema(declared)})
		}
	}
	answer := object{"components": components, "tickRateHz": 1 / s.world.config.TickInterval.Seconds()}
	if s.world.config.savesEntities() {
		set := &descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}}
		answer["protoDescriptorSet"] = Must(proto.Marshal(set))
	}
	reply(w, http.StatusOK, answer)
}

// jsonSchema tells neither a number's width nor, except in "required", the order of the fields.
func jsonSchema(declared []field) object {
	if len(declared) == 0 {
		return object{"contentEncoding": "base64"}
	}
	types := object{"string": "string", "bool": "boolean", "int64": "integer", "float32": "number", "float64": "number"}
	properties := object{}
	var required []string
	for _, each := range declared {
		properties[each.name] = object{"type": types[each.goType]}
		required = append(required, each.name)
	}
	return object{"properties": properties, "required": required}
}

func descriptor(name string, declared []field) *descriptorpb.DescriptorProto {
	types := map[string]descriptorpb.FieldDescriptorProto_Type{
		"string":  descriptorpb.FieldDescriptorProto_TYPE_STRING,
		"bool":    descriptorpb.FieldDescriptorProto_TYPE_BOOL,
		"int64":   descriptorpb.FieldDescriptorProto_TYPE_INT64,
		"float32": descriptorpb.FieldDescriptorProto_TYPE_FLOAT,
		"float64": descriptorpb.FieldDescriptorProto_TYPE_DOUBLE,
	}
	message := &descriptorpb.DescriptorProto{Name: proto.String(name)}
	for index, each := range declared {
		message.Field = append(message.Field, &descriptorpb.FieldDescriptorProto{
			Name: proto.String(each.name), Number: proto.Int32(int32(index + 1)), Type: types[each.goType].Enum(),
		})
	}
	return message
}
