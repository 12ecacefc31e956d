// Reads the file that opmatrix/standin/table.py writes.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace standin {

struct Registration {
  std::string op, device, label;
  int priority;
  std::vector<std::string> host_memory;
  std::map<std::string, std::vector<int>> constraints;
  // False for a kernel of TensorFlow's own macOS build.
  bool from_plugin;
};

struct Table {
  std::vector<Registration> kernels;
  std::map<std::string, bool> switches;
};

// A stand-in that carried on without its table or its faults would give false verdicts.
[[noreturn]] inline void Refuse(const std::string& why) {
  fprintf(stderr, "[stand-in] %s\n", why.c_str());
  _exit(3);
}

inline std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

inline std::string Variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

inline Table ReadTable(const std::string& path) {
  Table table;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const auto field = Split(line, '\t');
    if (line == "end") return table;
    if (field.size() == 3 && field[0] == "switch") {
      table.switches[field[1]] = field[2] == "on";
    } else if (field.size() == 7) {
      Registration kernel{field[1], field[2], field[3], atoi(field[6].c_str()), Split(field[4], ','), {},
                          field[0] == "plugin"};
      for (const auto& constraint : Split(field[5], ';')) {
        const size_t equals = constraint.find('=');
        auto& allowed = kernel.constraints[constraint.substr(0, equals)];
        for (const auto& type : Split(constraint.substr(equals + 1), ',')) allowed.push_back(atoi(type.c_str()));
      }
      table.kernels.push_back(kernel);
    } else {
      break;
    }
  }
  Refuse("cannot read the kernel table '" + path + "' that OPMATRIX_STANDIN_TABLE names");
}

inline const Table& TheTable() {
  static const Table* table = new Table(ReadTable(Variable("OPMATRIX_STANDIN_TABLE")));
  return *table;
}

}  // namespace standin
