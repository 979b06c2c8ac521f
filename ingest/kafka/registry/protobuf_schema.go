package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// builtInImports declares the files that Confluent's registry provides itself, and so omits from a schema's references.
var builtInImports = map[string]string{
	"confluent/meta.proto": `syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
		message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
		message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
		extend google.protobuf.FileOptions { Meta file_meta = 1088; }
		extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
		extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
		extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
		extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }`,
	"confluent/type/decimal.proto": `syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"google/type/date.proto":       googleTypePreamble + `message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`,
	"google/type/latlng.proto":     googleTypePreamble + `message LatLng { double latitude = 1; double longitude = 2; }`,
	"google/type/money.proto":      googleTypePreamble + `message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`,
	"google/type/timeofday.proto":  googleTypePreamble + `message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`,
}

const googleTypePreamble = `syntax = "proto3"; package google.type; `

// compileProtoFile compiles a .proto text. Its imports are resolved among references and the built-in files, never in the file system.
func compileProtoFile(text string, references []namedSchema) (file protoreflect.FileDescriptor, hasExplicitMapEntries bool, err error) {
	const rootPath = "(schema)"
	sources := map[string]string{rootPath: text}
	for _, reference := range references {
		// writeWellKnownType depends on the standard fields, so a registered copy of a standard file is ignored.
		if !strings.HasPrefix(reference.name, "google/protobuf/") {
			sources[reference.name] = reference.text
		}
	}
	maps.Copy(sources, builtInImports)
	resolver := protocompile.ResolverFunc(func(path string) (result protocompile.SearchResult, err error) {
		source, isKnown := sources[path]
		if !isKnown {
			return result, fmt.Errorf("the import %q is not among the schema's references", path)
		}
		result.Proto, err = parseProtoFile(path, source)
		if err == nil && convertExplicitMapEntries(result.Proto.MessageType) && path == rootPath {
			hasExplicitMapEntries = true
		}
		return result, err
	})
	files, err := (&protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}).Compile(context.Background(), rootPath)
	if err != nil {
		return nil, false, err
	}
	file, err = rebuildDescriptor(files[0], new(protoregistry.Files))
	return file, hasExplicitMapEntries, err
}

// parseProtoFile does not validate, since that would reject explicit map entries.
func parseProtoFile(path, source string) (*descriptorpb.FileDescriptorProto, error) {
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, strings.NewReader(source), handler)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	return parsed.FileDescriptorProto(), nil
}

// convertExplicitMapEntries interprets `option map_entry = true`, which is not valid in source text but which older registries emit.
func convertExplicitMapEntries(messages []*descriptorpb.DescriptorProto) (found bool) {
	for _, message := range messages {
		if slices.ContainsFunc(message.GetOptions().GetUninterpretedOption(), func(option *descriptorpb.UninterpretedOption) bool {
			return option.Name[0].GetNamePart() == "map_entry" && option.GetIdentifierValue() == "true"
		}) {
			message.Options, found = &descriptorpb.MessageOptions{MapEntry: new(true)}, true
		}
		found = convertExplicitMapEntries(message.NestedType) || found
	}
	return found
}

// rebuildDescriptor validates file and its imports, and returns the runtime's descriptor, which is faster to query than the compiler's.
func rebuildDescriptor(file protoreflect.FileDescriptor, rebuilt *protoregistry.Files) (protoreflect.FileDescriptor, error) {
	if existing, err := rebuilt.FindFileByPath(file.Path()); err == nil {
		return existing, nil
	}
	for i := range file.Imports().Len() {
		if _, err := rebuildDescriptor(file.Imports().Get(i).FileDescriptor, rebuilt); err != nil {
			return nil, err
		}
	}
	result, err := protodesc.NewFile(protodesc.ToFileDescriptorProto(file), rebuilt)
	if err != nil {
		return nil, err
	}
	return result, rebuilt.RegisterFile(result)
}
