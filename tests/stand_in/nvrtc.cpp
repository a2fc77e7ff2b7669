// NVRTC's calls. The "cubin" is a shared library for the host, made by the `compile` script.

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

struct _nvrtcProgram {
    // The text of each file, by its name.
    std::map<std::string, std::string> files;
    std::string image;
    std::string log;
};

namespace {

constexpr int ARCHITECTURES[] = {60, 61, 70, 75, 80, 86, 89, 90};

std::string read(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

// Answers a call with one value.
template <typename T, typename Value> nvrtcResult give(T* to, Value value) {
    *to = value;
    return NVRTC_SUCCESS;
}

// Answers a call with several values.
template <typename T, typename Values> nvrtcResult give_all(T* to, const Values& values) {
    std::copy(std::begin(values), std::end(values), to);
    return NVRTC_SUCCESS;
}

// A path as one word of a shell command.
std::string word(const std::string& path) { return "'" + path + "'"; }

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
    *major = 12;
    *minor = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return give(count, std::size(ARCHITECTURES)); }

nvrtcResult nvrtcGetSupportedArchs(int* list) { return give_all(list, ARCHITECTURES); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
    return give(size, program->image.size());
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
    return give_all(image, program->image);
}

// The PTX is an empty string.
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t* size) { return give(size, 1); }

nvrtcResult nvrtcGetPTX(nvrtcProgram, char* ptx) { return give(ptx, '\0'); }

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
    return give(size, program->log.size() + 1);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
    return give_all(log, program->log + '\0');
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers,
                               const char* const* texts, const char* const* names) {
    *program = new _nvrtcProgram;
    auto& files = (*program)->files;
    files["kernels.cu"] = source;
    for (int header = 0; header < headers; header++) files[names[header]] = texts[header];
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    delete *program;
    return give(program, nullptr);
}

// The `build` script defines SOURCES as this folder, and LIBRARIES as the one that it builds into.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    // The last option is like --gpu-architecture=sm_61.
    const char* architecture = count > 0 ? strrchr(options[count - 1], '_') : nullptr;
    if (!architecture) return NVRTC_ERROR_INVALID_OPTION;

    std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
    if (!mkdtemp(folder.data())) return NVRTC_ERROR_INTERNAL_ERROR;
    for (auto& [name, text] : program->files) std::ofstream(folder + "/" + name) << text;

    std::string log = folder + "/log";
    std::string command = word(SOURCES "/compile") + " " + word(folder) + " " + word(LIBRARIES)
        + " " + word(architecture + 1);
    int status = system((command + " 2>" + word(log)).c_str());

    program->log = read(log);
    program->image = read(folder + "/kernels.so");
    std::filesystem::remove_all(folder);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}
