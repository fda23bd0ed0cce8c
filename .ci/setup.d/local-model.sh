# llama.cpp and a small real model, for tests/agent/test_local_model.py.
export LOCAL_MODEL_DIR="$CI_TOOLS/local-model"

if [ ! -x "$LOCAL_MODEL_DIR/llama/bin/llama-server" ]; then
    micromamba create --quiet --yes --prefix "$LOCAL_MODEL_DIR/llama" -c conda-forge 'llama.cpp=9222=cpu*'
fi
if [ ! -e "$LOCAL_MODEL_DIR/model.gguf" ]; then
    python -m venv "$LOCAL_MODEL_DIR/converter" &&
        "$LOCAL_MODEL_DIR/converter/bin/pip" install --quiet \
            gguf==0.19.0 huggingface_hub==2.9.0 ml_dtypes==0.7.0 safetensors==0.8.0 &&
        HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_CACHE="$LOCAL_MODEL_DIR/download" "$LOCAL_MODEL_DIR/converter/bin/python" \
            tests/agent/local_model/convert.py "$LOCAL_MODEL_DIR/model.partial" &&
        mv "$LOCAL_MODEL_DIR/model.partial" "$LOCAL_MODEL_DIR/model.gguf"
fi
