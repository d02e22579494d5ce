package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/cli/contexts"
)

type loginFlags struct{ tokenFile, cert, key, ca string }

func (a *app) loginCommand() *cobra.Command {
	var f loginFlags
	cmd := &cobra.Command{
		Use:   "login [ADDRESS...]",
		Short: "Send this machine's commands to a remote cluster",
		Long: `Check a credential with a cluster, keep it as a context, and make that the current one.

An ADDRESS is a server's --listen, as HOST:PORT; give one for each server. Without
any, log in again to the current context. --context names the context, and
--namespace gives it one. The token, from "berth token create", is asked for or
read from stdin. It pins the cluster's authority, so --ca is needed only for an
operator's certificate that this machine does not trust.`,
		Example: `  berth login berth.example.com:8443
  berth login 10.0.0.1 10.0.0.2 --context prod < token.txt`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.login(cmd.Context(), f, args, cmd.Flags().Changed("namespace"))
		},
	}
	cmd.Flags().StringVar(&f.tokenFile, "token-file", "", "read the token from this `file`")
	cmd.Flags().StringVar(&f.cert, "cert", "", "log in with the client certificate in this `file`")
	cmd.Flags().StringVar(&f.key, "key", "", "the `file` with its key (default: that of --cert)")
	cmd.Flags().StringVar(&f.ca, "ca", "", "the `authority` to trust: a file in PEM, or a sha256: fingerprint")
	cmd.MarkFlagsMutuallyExclusive("token-file", "cert")
	return cmd
}

func (a *app) login(ctx context.Context, f loginFlags, addresses []string, setNamespace bool) error {
	name, entry, err := a.loginContext(addresses)
	if err != nil {
		return err
	}
	if setNamespace {
		entry.Namespace = a.namespace
	}
	if strings.HasPrefix(strings.ToLower(f.ca), "sha256:") || strings.Count(f.ca, ":") == 31 || len(f.ca) == 64 && !strings.ContainsAny(f.ca, "./") {
		entry.Authority = f.ca
	} else if f.ca != "" {
		if entry.Authority, err = readCredential("--ca", f.ca); err != nil {
			return err
		}
	}
	// What is wrong with the arguments comes before any question.
	if _, err := client.New(client.Config{URL: strings.Join(entry.Addresses, ","), Authority: entry.Authority}); err != nil {
		return err
	}
	if err := contexts.CheckName(name); err != nil {
		return err
	}
	if entry.Token, entry.Certificate, err = a.readLogin(f); err != nil {
		return err
	}
	me, err := whoAmI(ctx, entry)
	if untrusted, ok := errors.AsType[*client.UntrustedError](err); ok && entry.Authority == "" && !untrusted.Foreign {
		if entry.Authority, err = a.askToTrust(untrusted, entry); err == nil {
			me, err = whoAmI(ctx, entry)
		}
	}
	if err == nil && entry.Authority == "" {
		entry.Authority, err = ownAuthority(ctx, entry)
	}
	if err != nil {
		return err
	}
	entry.Principal = me.GetPrincipal()
	err = contexts.Update(func(file contexts.File) error {
		file.Contexts[name], file.Current[homeKey()] = entry, name
		return nil
	})
	if err == nil {
		a.welcome(name, me)
	}
	return err
}

// loginContext returns the context to be made, or the one to be renewed.
func (a *app) loginContext(args []string) (name string, entry contexts.Context, err error) {
	file, err := contexts.Load()
	if err != nil {
		return "", entry, err
	}
	if len(args) == 0 {
		if name = a.contextName(file); name == contexts.Local {
			return "", entry, errors.New("give the address of a server's --listen, as in: berth login berth.example.com:8443")
		}
		entry, err = file.Find(name)
		return name, entry, err
	}
	for address := range strings.SplitSeq(strings.Join(args, ","), ",") {
		if strings.HasPrefix(address, "unix://") {
			return "", entry, fmt.Errorf("a socket needs no login; set %s to it", serverVariable)
		}
		entry.Addresses = append(entry.Addresses, strings.TrimSpace(address))
	}
	host := strings.TrimSuffix(strings.TrimRight(strings.TrimPrefix(entry.Addresses[0], "https://"), "/"), ":8443")
	name = cmp.Or(a.context, strings.NewReplacer("[", "", "]", "").Replace(host))
	if before := file.Contexts[name]; slices.Contains(before.Addresses, entry.Addresses[0]) {
		entry.Namespace = before.Namespace
	}
	return name, entry, nil
}

// askToTrust returns the fingerprint to pin, if the user vouches for it or it came
// with their client certificate.
func (a *app) askToTrust(e *client.UntrustedError, entry contexts.Context) (string, error) {
	if _, misnamed := errors.AsType[x509.HostnameError](e); misnamed {
		return "", fmt.Errorf("%s; log in with a name that its certificate has", e.Error())
	}
	fingerprint := client.Fingerprint(e.Top)
	if config, _ := configOf(entry); config.Certificate != nil &&
		slices.ContainsFunc(config.Certificate.Certificate[1:], func(der []byte) bool { return bytes.Equal(der, e.Top.Raw) }) {
		return fingerprint, nil
	}
	notice := fmt.Sprintf("%v\nit shows a certificate of %q, with the fingerprint\n%s\nhave the cluster's admin confirm that; for Berth's own authority, `berth server ca --fingerprint` prints it",
		e, e.Top.Subject.String(), fingerprint)
	if a.terminal() == nil {
		return "", fmt.Errorf("%s; then log in with --ca and the fingerprint, or the authority's file", notice)
	}
	a.console.say("%s", notice)
	fmt.Fprint(a.Stderr, "Is that the right fingerprint? (yes/no) ")
	if answer, _ := bufio.NewReader(a.Stdin).ReadString('\n'); !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return "", errors.New("not logged in; the server was sent nothing")
	}
	return fingerprint, nil
}

func clientOf(entry contexts.Context) (*client.Client, error) {
	config, err := configOf(entry)
	if err != nil {
		return nil, err
	}
	return client.New(config)
}

func whoAmI(ctx context.Context, entry contexts.Context) (*berthv1.WhoAmIResponse, error) {
	c, err := clientOf(entry)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Access.WhoAmI(ctx, &berthv1.WhoAmIRequest{})
}

// ownAuthority returns the fingerprint of the cluster's authority, if its servers show
// certificates of that. From then on no other authority can vouch for them.
func ownAuthority(ctx context.Context, entry contexts.Context) (string, error) {
	c, err := clientOf(entry)
	if err != nil {
		return "", err
	}
	defer c.Close()
	authority, err := c.Server.GetAuthority(ctx, &berthv1.GetAuthorityRequest{})
	if err != nil {
		return "", err
	}
	if entry.Authority, err = fingerprintOf(authority.GetCertificatePem()); err != nil {
		return "", err
	}
	_, err = whoAmI(ctx, entry)
	if _, operators := errors.AsType[*client.UntrustedError](err); operators {
		return "", nil
	}
	return entry.Authority, err
}

func fingerprintOf(text string) (string, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return "", errors.New("the server's authority is not a certificate in PEM")
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return "", fmt.Errorf("read the server's authority: %w", err)
	}
	return client.Fingerprint(certificate), nil
}

func (a *app) welcome(name string, me *berthv1.WhoAmIResponse) {
	role := "no role"
	if me.GetPlatformAdmin() {
		role = "platform admin"
	} else if i := slices.IndexFunc(me.GetBindings(), func(b *berthv1.Binding) bool { return b.GetNamespace() == me.GetNamespace() }); i >= 0 {
		role = me.GetBindings()[i].GetRole()
	}
	a.console.say("logged in as %s (%s in the namespace %s); commands now go to the context %s", me.GetPrincipal(), role, me.GetNamespace(), name)
	a.warnOfOverride(name)
}
