package native

import "github.com/berth/berth/gen/berth/v1/berthv1connect"

// STUB
func newPoolService(c Config) berthv1connect.PoolServiceHandler {
	return berthv1connect.UnimplementedPoolServiceHandler{}
}
