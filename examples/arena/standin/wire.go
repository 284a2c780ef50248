package standin

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of the engine's Snapshot, WorldState, Archetype and Column messages, and of a Timestamp.
const (
	tickField, timeField, worldField, versionField = 1, 2, 3, 4
	archetypeField, columnField                    = 4, 5
	nameField, valueField                          = 1, 2
	secondsField, nanosField                       = 1, 2
)

type snapshot struct {
	tick    uint64
	format  uint64
	columns map[string][][]byte
}

func emptySnapshot() snapshot {
	return snapshot{columns: map[string][][]byte{}}
}

func (s snapshot) names() []string {
	return slices.Sorted(maps.Keys(s.columns))
}

func (s snapshot) encode(format uint64, stamp time.Time) []byte {
	var world []byte
	for _, name := range s.names() {
		column := appendBytes(nil, nameField, []byte(name))
		for _, value := range s.columns[name] {
			column = appendBytes(column, valueField, value)
		}
		world = appendBytes(world, archetypeField, appendBytes(nil, columnField, column))
	}
	timestamp := appendNumber(nil, secondsField, uint64(stamp.Unix()))
	timestamp = appendNumber(timestamp, nanosField, uint64(stamp.Nanosecond()))
	data := appendNumber(nil, tickField, s.tick)
	data = appendBytes(data, timeField, timestamp)
	return appendNumber(appendBytes(data, worldField, world), versionField, format)
}

func decodeSnapshot(data []byte) (saved snapshot, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("failed to unmarshal snapshot: %v", cause)
		}
	}()
	saved = emptySnapshot()
	for _, tick := range fields(data, tickField) {
		saved.tick, _ = protowire.ConsumeVarint(tick)
	}
	for _, format := range fields(data, versionField) {
		saved.format, _ = protowire.ConsumeVarint(format)
	}
	for _, archetype := range fields(fields(data, worldField)[0], archetypeField) {
		for _, column := range fields(archetype, columnField) {
			name := string(fields(column, nameField)[0])
			// Plays a build that no longer knows a component of the saved world.
			if name == os.Getenv("STANDIN_UNKNOWN_COMPONENT") {
				return saved, fmt.Errorf("component %s is not registered", name)
			}
			saved.columns[name] = fields(column, valueField)
		}
	}
	return saved, nil
}

func encodeArgument(argument string) []byte {
	return appendBytes(nil, 1, []byte(argument))
}

func decodeArgument(payload []byte) string {
	_, _, length := protowire.ConsumeTag(payload)
	argument, _ := protowire.ConsumeString(payload[max(length, 0):])
	return argument
}

// fields returns each value of one field of a message, and panics if the message is malformed.
func fields(message []byte, wanted protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			panic(protowire.ParseError(length))
		}
		if value := message[protowire.SizeTag(number):length]; number == wanted {
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			values = append(values, value)
		}
		message = message[length:]
	}
	return values
}

func appendBytes(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// appendNumber leaves a zero out, as protobuf does.
func appendNumber(message []byte, number protowire.Number, value uint64) []byte {
	if value == 0 {
		return message
	}
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
}
