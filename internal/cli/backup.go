package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// Archivist is the part of a Machine that works on a cluster while no server does. Each
// method returns what the user should be told.
type Archivist interface {
	Backup(ctx context.Context, config ServerConfig, to io.Writer, o BackupOptions) (notes []string, err error)
	CheckBackup(ctx context.Context, file io.ReadSeeker) (notes []string, err error)
	Restore(ctx context.Context, config ServerConfig, file io.ReadSeeker, o RestoreOptions) (notes []string, err error)
}

// BackupOptions are as the flags' help says.
type BackupOptions struct{ NoBlobs, WithKey bool }

// RestoreOptions are as the flags' help says.
type RestoreOptions struct {
	KeyFile                string
	Resume, ReuseBlobStore bool
}

// addStorageSettings adds those of a server's flags that say where its state is, and
// reports whether one was given.
func addStorageSettings(cmd *cobra.Command) (s *settings, given func() bool) {
	s = newSettings()
	names := []string{"database", "database-password-file", "blob-store", "blob-endpoint"}
	for _, name := range names {
		cmd.Flags().AddFlag(s.flags.Lookup(name))
	}
	return s, func() bool { return slices.ContainsFunc(names, cmd.Flags().Changed) }
}

// withoutServer calls do with the settings of this machine's server, which cannot start meanwhile.
func (a *app) withoutServer(s *settings, ifRunning string, do func(ServerConfig) ([]string, error)) ([]string, error) {
	if err := a.needLinux("a server's state"); err != nil {
		return nil, err
	}
	h, err := ownHome()
	if err != nil {
		return nil, err
	}
	config, err := s.load(h, false)
	if err != nil {
		return nil, err
	}
	lock, err := h.lockPatiently(serverLock)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("a server is running in %s; %s", h, ifRunning)
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	config.Home = string(h)
	return do(config)
}

func (a *app) tell(notes []string, err error) error {
	if err == nil {
		for _, note := range notes {
			a.console.say("%s", note)
		}
	}
	return err
}

func (a *app) serverBackupCommand() *cobra.Command {
	var o BackupOptions
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the cluster to a file, while it runs",
		Long: `Write the cluster to FILE, or with - to stdout: its database as of one moment, and
its logs, artifacts, uploads and imported images. Work goes on meanwhile.

Secrets stay sealed. The key that opens them, server/berth.key in BERTH_HOME, is left
out unless you ask for it, and a restore needs it.

If no server is running here, its state is read directly, from where ` + settingsFile + `
and the last flags below say.`,
		Args: argCount(1, 1),
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&o.NoBlobs, "no-blobs", false, "leave out logs, artifacts, uploads and imported images")
	cmd.Flags().BoolVar(&o.WithKey, "with-key", false, "put in the key, so that the file alone restores the cluster, and opens its secrets")
	settings, given := addStorageSettings(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		var notes []string
		err := a.writeWhole(args[0], func(w io.Writer) (err error) {
			if !given() {
				notes, err = a.fetchBackup(ctx, w, o)
				if absent, ok := errors.AsType[*notRunningError](err); !ok || !isOwnSocket(absent.socket) {
					return err
				}
			}
			notes, err = a.withoutServer(settings, "leave out the flags about its database and blob store, and it will take the backup", func(c ServerConfig) ([]string, error) {
				return a.Machine.Backup(ctx, c, w, o)
			})
			return err
		})
		return a.tell(notes, err)
	}
	return cmd
}

func isOwnSocket(socket string) bool {
	h, err := findHome()
	return err == nil && socket == h.path(socketFile)
}

func (a *app) fetchBackup(ctx context.Context, w io.Writer, o BackupOptions) (notes []string, _ error) {
	c, err := a.connect(false)
	if err != nil {
		return nil, err
	}
	if to, _ := a.destination(); to.remote() {
		a.console.say("backing up the cluster of %s; for this machine's, add --context local", to)
	}
	// A call that begins no stream shows plainly whether a server is there.
	if _, err := c.Server.GetAuthority(ctx, &berthv1.GetAuthorityRequest{}); err != nil {
		return nil, err
	}
	stream, err := c.Server.Backup(ctx, &berthv1.BackupRequest{NoBlobs: o.NoBlobs, WithKey: o.WithKey})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for stream.Receive() {
		if _, err := w.Write(stream.Msg().GetData()); err != nil {
			return nil, err
		}
		notes = stream.Msg().GetNotes()
	}
	return notes, stream.Err()
}

// writeWhole replaces a private file only once content has succeeded, and durably. It
// writes straight to stdout, a pipe or a device.
func (a *app) writeWhole(path string, content func(io.Writer) error) error {
	if path == "-" {
		if f, ok := a.Stdout.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
			return errors.New("a backup is not for a terminal; name a file, or redirect the output")
		}
		return content(a.Stdout)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(content(f), f.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := content(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (a *app) serverRestoreCommand() *cobra.Command {
	var (
		o     RestoreOptions
		check bool
	)
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a cluster on this machine from a backup",
		Long: `Make a cluster from FILE, or with - from stdin, in an empty database and blob store:
those that ` + settingsFile + ` and the last flags below name, or else in BERTH_HOME. They
need not be of the kind that was backed up. Then start the server.

No job runs twice. Jobs that a node still has go on; other unfinished ones may have run
since the backup, so they fail and say why.`,
		Args: argCount(1, 1),
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&check, "check", false, "only verify the file, and say what it holds")
	cmd.Flags().StringVar(&o.KeyFile, "key-file", "", "your copy of the cluster's key `file`, unless the backup holds the key")
	cmd.Flags().BoolVar(&o.Resume, "resume", false, "for a move: the server was stopped before the backup and has not run since, so every unfinished job may go on")
	cmd.Flags().BoolVar(&o.ReuseBlobStore, "reuse-blob-store", false, "take over the blob store of the cluster that was backed up, which must never run again")
	settings, _ := addStorageSettings(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.needLinux("a restore"); err != nil {
			return err
		}
		file, err := a.openRereadable(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		if check {
			return a.tell(a.Machine.CheckBackup(ctx, file))
		}
		return a.tell(a.withoutServer(settings, "a restore never overwrites a cluster, so use a new "+homeVariable, func(c ServerConfig) ([]string, error) {
			return a.Machine.Restore(ctx, c, file, o)
		}))
	}
	return cmd
}

// openRereadable copies stdin or a pipe to a nameless file, since a backup is verified before it is used.
func (a *app) openRereadable(path string) (*os.File, error) {
	from := a.Stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		info, err := f.Stat()
		if err == nil && info.Mode().IsRegular() {
			return f, nil
		}
		defer f.Close()
		if err == nil && info.IsDir() {
			return nil, fmt.Errorf("%s is a directory; name the file that `berth server backup` wrote", path)
		}
		from = f
	}
	f, err := os.CreateTemp("", "berth-backup")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(f.Name()); err == nil {
		_, err = io.Copy(f, from)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("copy the backup to %s: %w", os.TempDir(), err), f.Close())
	}
	return f, nil
}
