package native

import "github.com/berth/berth/gen/berth/v1/berthv1connect"

// STUB
func newEndpointService(c Config) berthv1connect.EndpointServiceHandler {
	return berthv1connect.UnimplementedEndpointServiceHandler{}
}
