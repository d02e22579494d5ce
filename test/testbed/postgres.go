package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// PostgresPassword is that of the user in NewDatabase's URLs.
const PostgresPassword = "s3cret-of-the-database"

// nobody runs PostgreSQL, which refuses to run as root.
const nobody = 65534

// Postgres is a PostgreSQL server of a test's own, on loopback. Its databases sort
// text as English does, which is not SQLite's order.
type Postgres struct {
	// Address is its host and port.
	Address string

	dir       string
	databases atomic.Int64
	process   *os.Process
	exited    chan struct{}
}

// NewPostgres starts a server that lasts until the test ends.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	p, err := StartPostgres()
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

// StartPostgres is NewPostgres for a TestMain or a benchmark, which must call Close.
func StartPostgres() (*Postgres, error) {
	dir, err := os.MkdirTemp("/tmp", "berth-postgres-")
	if err != nil {
		return nil, err
	}
	p := &Postgres{dir: dir}
	if err = p.initialise(); err == nil {
		err = p.Start()
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	return p, nil
}

// findPostgres returns the directory that has bin/postgres under usr/lib/postgresql, and that version.
func findPostgres() (root, version string, err error) {
	tools := os.Getenv("BERTH_TOOLS")
	if cache, err := os.UserCacheDir(); tools == "" && err == nil {
		tools = filepath.Join(cache, "berth-tools")
	}
	roots, _ := filepath.Glob(filepath.Join(tools, "postgresql-*"))
	for _, root := range append(roots, "/") {
		if found, _ := filepath.Glob(filepath.Join(root, "usr/lib/postgresql/*/bin/postgres")); len(found) > 0 {
			return root, filepath.Base(filepath.Dir(filepath.Dir(slices.Max(found)))), nil
		}
	}
	return "", "", fmt.Errorf("it is neither under %s nor in /usr/lib/postgresql; `make test` provides it", tools)
}

func (p *Postgres) initialise() error {
	root, version, err := findPostgres()
	if err != nil {
		return err
	}
	if root == "/" {
		err = os.Symlink("/usr", p.path("usr"))
	} else if out, failure := exec.Command("cp", "-r", filepath.Join(root, "usr"), p.dir).CombinedOutput(); failure != nil {
		err = fmt.Errorf("copy it to where its user can read it: %w: %s", failure, out)
	}
	err = errors.Join(err, os.Symlink("usr/lib/postgresql/"+version+"/bin", p.path("bin")), os.WriteFile(p.path("password"), []byte(PostgresPassword), 0o644))
	if os.Geteuid() == 0 {
		err = errors.Join(err, os.Chown(p.dir, nobody, nobody))
	}
	if err != nil {
		return err
	}
	out, err := p.command("initdb", "--no-sync", "--username=berth", "--pwfile=password", "--auth=scram-sha-256",
		"--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en", "data").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w: %s", err, out)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.Address = free.Addr().String()
	return free.Close()
}

func (p *Postgres) path(name string) string { return filepath.Join(p.dir, name) }

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.path("bin/"+program), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// Start starts the server again after Stop, and returns once it answers.
func (p *Postgres) Start() error {
	log, err := os.OpenFile(p.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	host, port, _ := net.SplitHostPort(p.Address)
	cmd := p.command("postgres", "-D", "data", "-h", host, "-p", port, "-k", "", "-c", "jit=off")
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The signal comes when the parent's thread ends, so this one stays until the server has gone.
		runtime.LockOSThread()
		defer close(exited)
		cmd.SysProcAttr.Pdeathsig = syscall.SIGQUIT
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	p.process, p.exited = cmd.Process, exited
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		if err = p.execute("SELECT 1"); err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("it exited: %s", p.Log())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return err
}

// Stop shuts the server down, which breaks every connection.
func (p *Postgres) Stop() { p.signal(syscall.SIGINT) }

// Close ends the server and removes its data.
func (p *Postgres) Close() {
	p.signal(syscall.SIGQUIT)
	_ = os.RemoveAll(p.dir)
}

func (p *Postgres) signal(signal syscall.Signal) {
	if p.process != nil {
		_ = p.process.Signal(signal)
		<-p.exited
	}
}

// Log returns all that the server has logged.
func (p *Postgres) Log() string {
	text, _ := os.ReadFile(p.path("log"))
	return string(text)
}

// NewDatabase makes an empty database and returns its URL, with the password and a query.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	url, err := p.CreateDatabase()
	must(t, err)
	return url
}

// CreateDatabase is NewDatabase outside a test.
func (p *Postgres) CreateDatabase() (string, error) {
	name := "berth" + strconv.FormatInt(p.databases.Add(1), 10)
	return p.url(name), p.execute("CREATE DATABASE " + name)
}

func (p *Postgres) url(database string) string {
	return "postgres://berth:" + PostgresPassword + "@" + p.Address + "/" + database + "?sslmode=disable"
}

func (p *Postgres) execute(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.url("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}
