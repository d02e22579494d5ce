package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// A limitFlag is -n: how many of a history's latest entries to show, or 0 for all.
type limitFlag uint

func addLimitFlag(cmd *cobra.Command) *limitFlag {
	return (*limitFlag)(cmd.Flags().UintP("limit", "n", 100, "show the latest `N`; 0 is all"))
}

// pageSize asks for one more than is shown, to learn whether there are more.
func (l *limitFlag) pageSize() int32 {
	if *l == 0 || *l >= 1000 {
		return 0
	}
	return int32(*l) + 1
}

// newest gathers a history's entries up to the limit, and says so if there are more.
func newest[P, T any](a *app, limit *limitFlag, pages iter.Seq2[P, error], entries func(P) []T) (all []T, err error) {
	for page, err := range pages {
		if err != nil {
			return nil, err
		}
		if all = append(all, entries(page)...); *limit > 0 && limitFlag(len(all)) > *limit {
			a.console.say("these are the latest %d; -n 0 shows all", *limit)
			return all[:*limit], nil
		}
	}
	return all, nil
}

type auditView struct {
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Principal  string    `json:"principal"`
	Credential string    `json:"credential"`
	From       string    `json:"from"`
	Action     string    `json:"action"`
	Namespace  string    `json:"namespace"`
	Subject    string    `json:"subject"`
	Detail     string    `json:"detail"`
	Verdict    string    `json:"verdict"`
	Reason     string    `json:"reason"`
	Repeats    int64     `json:"repeats"`
}

func (v auditView) row() []string {
	verdict := v.Verdict
	if v.Repeats > 0 {
		verdict += fmt.Sprintf(" x%d", v.Repeats+1)
	}
	note := strings.Trim(v.Detail+"; "+v.Reason, "; ")
	return []string{v.Time.Format(time.RFC3339), cmp.Or(v.Principal, "(unknown)"), v.From, v.Action, v.Namespace, v.Subject, verdict, note}
}

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what, and who was turned away, newest first",
		Long: `List who changed what, and who was turned away, newest first.

A platform admin sees all, unless a namespace is given. A namespace's admin sees that namespace.`,
		Args: argCount(0, 0),
	}
	request, f := &berthv1.ListAuditRecordsRequest{}, cmd.Flags()
	asJSON, limit := addOutputFlag(cmd), addLimitFlag(cmd)
	var since spanFlag
	f.Var(&since, "since", "only what is no older than this, such as 24h")
	f.StringVar(&request.Principal, "principal", "", "only what the principal with this `name` did")
	f.BoolVar(&request.Denied, "denied", false, "only calls that were turned away")
	cmd.RunE = a.calling(func(ctx context.Context, c *client.Client, _ []string) error {
		if request.PageSize = limit.pageSize(); since > 0 {
			request.Since = timestamppb.New(time.Now().Add(-time.Duration(since)))
		}
		records, err := newest(a, limit, client.Pages(ctx, c.Access.ListAuditRecords, request), (*berthv1.ListAuditRecordsResponse).GetRecords)
		if err != nil {
			return err
		}
		views, rows := []auditView{}, [][]string{{"TIME", "WHO", "FROM", "ACTION", "NAMESPACE", "SUBJECT", "VERDICT", "DETAIL"}}
		for _, r := range records {
			v := auditView{
				r.GetId(), r.GetTime().AsTime(), r.GetPrincipal(), r.GetCredential(), r.GetFrom(), r.GetAction(),
				r.GetNamespace(), r.GetSubject(), r.GetDetail(), r.GetVerdict(), r.GetReason(), r.GetRepeats(),
			}
			views, rows = append(views, v), append(rows, v.row())
		}
		return writeView(a.Stdout, *asJSON, views, rows)
	})
	return cmd
}
