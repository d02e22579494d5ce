package store

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/test/testbed"
)

// postgresRound is set while the tests run for the second time.
var postgresRound *round

// TestMain runs every test on SQLite, and unless -short is given, again on PostgreSQL.
// Those named TestSQLite… or TestPostgres… are for that round alone.
func TestMain(m *testing.M) {
	flag.Parse()
	given := func(name string) string { return flag.Lookup("test." + name).Value.String() }
	skip, whole := given("skip"), given("run")+given("skip")+given("list") == ""
	leaveOut := func(prefix string) { _ = flag.Set("test.skip", strings.TrimSuffix("^"+prefix+"|"+skip, "|")) }
	leaveOut("TestPostgres")
	if code := m.Run(); code != 0 || testing.Short() {
		os.Exit(code)
	}
	fmt.Println("Now on PostgreSQL.")
	server, err := testbed.StartPostgres()
	if err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
	postgresRound = &round{server: server, urls: map[string]string{}}
	leaveOut("TestSQLite")
	code := m.Run()
	if code == 0 && whole {
		for _, problem := range untested(server.Log()) {
			code = 1
			fmt.Println("FAIL:", problem)
		}
	}
	server.Close()
	os.Exit(code)
}

// untested names the statements in the package's sources that are not in PostgreSQL's log.
func untested(log string) (problems []string) {
	plain := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	log = plain(log)
	isSQL := regexp.MustCompile(`^\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\s`)
	names, _ := filepath.Glob("*.go")
	files, statements := token.NewFileSet(), 0
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") || strings.Contains(name, "sqlite") {
			continue
		}
		file, err := parser.ParseFile(files, name, nil, 0)
		if err != nil {
			return []string{err.Error()}
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				text, _ := strconv.Unquote(literal.Value)
				if text, _, _ = strings.Cut(text, "%"); isSQL.MatchString(text) {
					if statements++; !strings.Contains(log, plain(text)) {
						problems = append(problems, fmt.Sprintf("%s: no test of this package has run on PostgreSQL: %s", files.Position(literal.Pos()), plain(text)))
					}
				}
			}
			return true
		})
	}
	if statements == 0 {
		return []string{"found no statement in the sources"}
	}
	return problems
}

// A round gives each of the tests' directories a database.
type round struct {
	server *testbed.Postgres
	mu     sync.Mutex // guards urls
	urls   map[string]string
}

func (r *round) url(t testing.TB, dir string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.urls[dir] == "" {
		r.urls[dir] = r.server.NewDatabase(t)
		if _, measuring := t.(*testing.B); !measuring {
			r.urls[dir] += "&log_statement=all&log_parameter_max_length=0"
		}
	}
	return r.urls[dir]
}

func (r *round) open(t testing.TB, dir string) (*Store, error) {
	s, err := OpenPostgres(t.Context(), Postgres{URL: model.Secret(r.url(t, dir))}, filepath.Join(dir, "key"))
	if err == nil {
		t.Cleanup(func() { _ = s.Close() })
	}
	return s, err
}

// openActive takes over from any earlier store, as Open does.
func (r *round) openActive(t testing.TB, dir string) (*Store, error) {
	s, err := r.open(t, dir)
	if err != nil {
		return nil, err
	}
	expire(t, s)
	lease, err := s.Claim(t.Context(), time.Hour)
	if err != nil {
		return nil, err
	}
	return lease.Store, nil
}

// expire lets the lease run out in the database, unknown to its holder.
func expire(t testing.TB, s *Store) {
	if _, err := s.reader.Exec(`UPDATE lease SET expires = 1`); err != nil {
		t.Fatal(err)
	}
}

// files returns those in which PostgreSQL keeps the tables of dir's database.
func (r *round) files(t *testing.T, dir string) []string {
	s, err := r.open(t, dir)
	must(t, err)
	_, err = s.writer.Exec(`CHECKPOINT`)
	must(t, err)
	var pattern string
	must(t, s.reader.QueryRow(`SELECT current_setting('data_directory') || '/base/' || oid || '/*' FROM pg_database WHERE datname = current_database()`).Scan(&pattern))
	files, err := filepath.Glob(pattern)
	must(t, err)
	return files
}
