package runner

import (
	"sync"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/logs"
)

// logHolds keep the logs of tasks whole for a lossless reader that is still
// busy with earlier ones. The zero value holds nothing.
type logHolds struct {
	mu          sync.Mutex // guards allocations and all within
	allocations map[string]*heldLogs
}

type heldLogs struct {
	readers int
	// standIns are lossless readers that never read, by task.
	standIns map[int]*logs.Reader
}

// HoldLogs is link.Node's HoldLogs.
func (h *Host) HoldLogs(allocation string) (release func()) {
	l := &h.holds
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.allocations == nil {
		l.allocations = map[string]*heldLogs{}
	}
	if l.allocations[allocation] == nil {
		l.allocations[allocation] = &heldLogs{standIns: map[int]*logs.Reader{}}
	}
	held := l.allocations[allocation]
	held.readers++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if held.readers--; held.readers == 0 {
			for _, standIn := range held.standIns {
				standIn.Close()
			}
			delete(l.allocations, allocation)
		}
	}
}

// holdLog holds the new log of a task, if a reader has asked for that.
func (h *Host) holdLog(allocation string, task int) {
	h.holds.mu.Lock()
	defer h.holds.mu.Unlock()
	if held := h.holds.allocations[allocation]; held != nil {
		if standIn, err := h.Logs.Open(h.LogDir(allocation, task), model.LogRequest{Lossless: true}); err == nil {
			held.standIns[task] = standIn
		}
	}
}

// unholdLog is for when the reader has come, or the task has ended.
func (h *Host) unholdLog(allocation string, task int) {
	h.holds.mu.Lock()
	defer h.holds.mu.Unlock()
	if held := h.holds.allocations[allocation]; held != nil && held.standIns[task] != nil {
		held.standIns[task].Close()
		delete(held.standIns, task)
	}
}
