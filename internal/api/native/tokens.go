package native

import "github.com/berth/berth/gen/berth/v1/berthv1connect"

// STUB
func newTokenService(c Config) berthv1connect.TokenServiceHandler {
	return berthv1connect.UnimplementedTokenServiceHandler{}
}
