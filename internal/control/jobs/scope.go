package jobs

import "context"

type scopeKey struct{}

// Within returns a context in which a Service knows only the jobs of one namespace:
// the id of any other, whole or shortened, is not found. A protocol sets it once for
// a call, so that no handler can forget to.
func Within(ctx context.Context, namespace string) context.Context {
	return context.WithValue(ctx, scopeKey{}, namespace)
}

// scope is empty for the server's own work, which may concern any job.
func scope(ctx context.Context) string {
	namespace, _ := ctx.Value(scopeKey{}).(string)
	return namespace
}
