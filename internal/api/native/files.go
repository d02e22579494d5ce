package native

import "github.com/berth/berth/gen/berth/v1/berthv1connect"

// STUB
func newFileService(c Config) berthv1connect.FileServiceHandler {
	return berthv1connect.UnimplementedFileServiceHandler{}
}
