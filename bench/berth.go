package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A server is a running Berth that has the image.
type server struct {
	// command is berth, set to talk to this server.
	command []string
	pid     int
}

type serverStatus struct {
	URL         string
	Allocations int
	Nodes       []struct{ Runtime string }
}

func (l *lab) berth(ctx context.Context, flags ...string) (*server, error) {
	home, err := os.MkdirTemp(l.dir, "berth-")
	if err != nil {
		return nil, err
	}
	s := &server{command: []string{"env", "BERTH_HOME=" + home, filepath.Join(os.Getenv("BERTH_BIN"), "berth")}}
	if s.pid, err = l.daemon(ctx, with(with(s.command, "server"), flags...), with(s.command, "server", "status")); err != nil {
		return nil, err
	}
	_, err = output(ctx, with(s.command, "image", "import", l.archive, image)...)
	return s, err
}

func (s *server) status(ctx context.Context) (status serverStatus, err error) {
	text, err := output(ctx, with(s.command, "server", "status", "-o", "json")...)
	if err == nil {
		err = json.Unmarshal([]byte(text), &status)
	}
	return status, err
}

// settle waits for the clean-up that follows a job.
func (s *server) settle(ctx context.Context) error {
	for {
		if status, err := s.status(ctx); err != nil || status.Allocations == 0 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// peakMegabytes returns the most memory that the server has had resident.
func (s *server) peakMegabytes() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	figure, _, _ := strings.Cut(rest, "kB")
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(figure), 64)
	return kibibytes * 1024 / 1e6, err
}
