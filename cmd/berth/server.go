package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/berth/berth/internal/api/native"
	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/control/jobs"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/agent"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// localNode is the id of the node inside the server.
const localNode = "local"

// Serve starts the parts from the store upwards, and stops them in reverse.
func (machine) Serve(ctx context.Context, config cli.ServerConfig) (err error) {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	syscall.Umask(0o022) // whatever the shell had that happened to start us
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	undo := func(step func() error) { err = errors.Join(err, step()) }

	dir := filepath.Join(config.Home, "server")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.MkdirAll(nodeDir(config.Home), 0o700)); err != nil {
		return err
	}
	node, err := agent.Open(ctx, agent.Config{
		ID: localNode, Dir: nodeDir(config.Home), Runtime: config.Runtime, LogLimit: config.LogLimit,
		Capacity: model.Resources{MilliCPU: config.MilliCPU, Memory: config.Memory}, Log: log,
	})
	if err != nil {
		return err
	}
	defer undo(node.Close)
	db, err := store.Open(ctx, filepath.Join(dir, "berth.db"), filepath.Join(dir, "berth.key"))
	if err != nil {
		return err
	}
	defer undo(db.Close)

	books := ledger.New(db, time.Now, jobs.Control)
	defer undo(background(stop, books.Run))
	registry := nodes.NewRegistry(books, db, blob.Dir(filepath.Join(dir, "logs")))
	session, err := node.Connect(ctx, registry)
	if err != nil {
		return err
	}
	defer session.Close()
	defer undo(background(stop, func(ctx context.Context) error { return node.Run(ctx, session) }))
	defer registry.AwaitCleanUp(context.WithoutCancel(ctx))

	listener, err := config.Listen()
	if err != nil {
		return err
	}
	log.Info("serving", "url", config.URL, "version", version, "pid", os.Getpid())
	defer log.Info("stopping")
	return native.Serve(ctx, listener, native.Config{
		Jobs:     &jobs.Service{Ledger: books, Store: db, Nodes: registry, Now: time.Now},
		Nodes:    registry,
		Process:  native.Process{Version: version, PID: os.Getpid(), URL: config.URL, Stop: stop},
		IdleExit: config.IdleExit,
		Log:      log,
	})
}

// background runs a loop until halt is called. If the loop ends first, so does
// the server.
func background(stopServer func(), run func(context.Context) error) (halt func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		defer stopServer()
		done <- run(ctx)
	}()
	return func() error {
		cancel()
		return <-done
	}
}
