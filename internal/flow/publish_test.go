package flow

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
)

const webAndWorker = `
ops:
  - {type: container/run, id: web, args: {image: a, expose: [80, 81]}}
  - {type: container/run, id: worker, args: {image: a}}`

func TestPublishedPortsFindTheirOp(t *testing.T) {
	plan := compile(t, `meta: {berth: {publish: ["8080:80", "8081:81"], ops: {worker: {publish: ["7000:7"]}}}}`+webAndWorker,
		Overrides{Publish: []model.PublishedPort{{HostPort: 8081, Port: 80}, {HostPort: 9001, Port: 81}, {HostPort: 9000, Port: 81}}}).Plan
	const want = `[{"hostPort":8081,"port":80},{"hostPort":9001,"port":81},{"hostPort":9000,"port":81}] [{"hostPort":7000,"port":7}] [7000 8081 9000 9001]`
	if got := fmt.Sprint(toJSON(t, plan.Tasks[0].Published), " ", toJSON(t, plan.Tasks[1].Published), " ", plan.HostPorts()); got != want {
		t.Errorf("published:\n%s\nwant\n%s", got, want)
	}
}

func TestPortsAndSecretsThatCannotWorkAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		`publish: ["9:9"]`:                                         "cannot tell which op",
		`publish: ["9:80"], network: none`:                         "network none",
		`publish: ["9:80"], ops: {worker: {publish: ["9:7"]}}`:     "published twice",
		`publish: [` + strings.Repeat(`"9:80", `, 65) + `]`:        "at most 64",
		`secrets: ["A=Hunter2"]`:                                   "meta.berth.secrets: this takes the name of a secret",
		`ops: {web: {secrets: ["a/Hunter2!"]}}`:                    "meta.berth.ops.web.secrets: a key is",
		`secrets: ["/tmp/../dev/.berth-env=a"]`:                    "Berth itself provides",
		`secrets: ["/=a"]`:                                         "below the root",
		`secrets: [` + strings.Repeat("a, ", 513) + `], disk: 16M`: "at most 512",
	} {
		_, err := Compile(parse(t, "meta: {berth: {"+settings+"}}"+webAndWorker), Overrides{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hunter2") {
			t.Errorf("%.60s: %v, want %q and no value", settings, err, want)
		}
	}
}
