package native_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

func TestEveryListThatCanGrowIsPaged(t *testing.T) {
	lists := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("berth.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				m := methods.Get(j)
				// A job has no more outputs than ops.
				if !strings.HasPrefix(string(m.Name()), "List") || m.Name() == "ListOutputs" || m.IsStreamingServer() {
					continue
				}
				lists++
				in, out := m.Input().Fields(), m.Output().Fields()
				if in.ByName("page_size") == nil || in.ByName("page_token") == nil || out.ByName("next_page_token") == nil {
					t.Errorf("%s lacks page_size, page_token or next_page_token", m.FullName())
				}
			}
		}
		return true
	})
	if lists == 0 {
		t.Error("the protocol has no lists")
	}
}
