package standin

import "sync"

// queue holds the commands that were acknowledged and have not run. It has no limit, so a world that is behind
// acknowledges as quickly as a healthy one.
type queue struct {
	mutex    sync.Mutex
	commands []command
}

func (q *queue) add(next command) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.commands = append(q.commands, next)
}

func (q *queue) takeAll() []command {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	taken := q.commands
	q.commands = nil
	return taken
}
