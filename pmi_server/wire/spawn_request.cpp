#include "pmi_server/wire/spawn_request.hpp"

#include "common/text.hpp"

namespace berth::pmi {
namespace {

struct SpawnKeys {
    std::string_view program, count, argument, info_key, info_value, preput_key, preput_value;
};

constexpr SpawnKeys kPmi1SpawnKeys{"execname",  "nprocs",      "arg",        "info_key_",
                                   "info_val_", "preput_key_", "preput_val_"};
constexpr SpawnKeys kPmi2SpawnKeys{"subcmd",  "maxprocs", "argv", "infokey",
                                   "infoval", "ppkey",    "ppval"};

// The values of the keys `stem`N, by N.
std::map<int, std::string> numbered(const Fields& fields, std::string_view stem) {
    std::map<int, std::string> values;
    for (const auto& [key, value] : fields) {
        if (!key.starts_with(stem)) continue;
        if (const auto number = parse_number<int>(key.substr(stem.size()))) values[*number] = value;
    }
    return values;
}

Environment paired(const Fields& fields, std::string_view key_stem, std::string_view value_stem) {
    auto values = numbered(fields, value_stem);
    Environment pairs;
    for (const auto& [number, key] : numbered(fields, key_stem)) pairs[key] = values[number];
    return pairs;
}

Result<> read_app(const SpawnKeys& keys, const WireRequest& block, Spawn& spawn) {
    App app{.program = block.text(keys.program),
            .count = parse_number<int>(block.text(keys.count)).value_or(0)};
    if (app.program.empty() || app.count < 1) {
        return fail("a spawn needs {} and a positive {}", keys.program, keys.count);
    }
    app.arguments.push_back(app.program);
    for (auto& [number, argument] : numbered(block.fields, keys.argument)) {
        app.arguments.push_back(std::move(argument));
    }
    for (const auto& [key, value] : paired(block.fields, keys.info_key, keys.info_value)) {
        apply_spawn_info(key, value, app, spawn);
    }
    spawn.child.apps.push_back(std::move(app));
    return {};
}

}  // namespace

Result<> read_spawn(Dialect dialect, const Fields& fields, Spawn& spawn) {
    const SpawnKeys& keys = dialect == Dialect::pmi1 ? kPmi1SpawnKeys : kPmi2SpawnKeys;
    spawn.child.keys.merge(paired(fields, keys.preput_key, keys.preput_value));
    WireRequest block;
    bool has_program = false;
    for (const Field& field : fields) {
        if (field.key == keys.program && std::exchange(has_program, true)) {
            if (auto read = read_app(keys, std::exchange(block, {}), spawn); !read) return read;
        }
        block.fields.push_back(field);
    }
    return read_app(keys, block, spawn);
}

void apply_spawn_info(std::string_view key, std::string_view value, App& app, Spawn& spawn) {
    if (key == "host" || key == "hosts") {
        for (const std::string_view host : split(value, ", ")) app.hosts.emplace_back(host);
    } else if (key == "wdir") {
        app.folder = value;
    } else if (key == "path") {
        app.environment["PATH"] = value;
    } else if (key == "map_by") {
        const std::string policy = lower_case(value);
        for (const std::string_view word : split(policy, ":,")) {
            spawn.oversubscribe = spawn.oversubscribe || word == "oversubscribe";
        }
    }
}

}  // namespace berth::pmi
